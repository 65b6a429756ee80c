import upgradedmix

project = "upgradedmix"
release = upgradedmix.__version__
copyright = "2027, the upgradedmix maintainers"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
exclude_patterns = ["_build"]
html_theme = "furo"

default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_param = napoleon_use_rtype = False


def keep_first_colon(app, what, name, obj, options, lines):
    """Napoleon takes whatever precedes a property's first colon for its type; give it nothing."""
    if what in ("property", "attribute") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app):
    app.connect("autodoc-process-docstring", keep_first_colon, priority=400)

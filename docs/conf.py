from sphinx.ext.napoleon import Config, NumpyDocstring

import upgradedmix

project = "upgradedmix"
release = upgradedmix.__version__
copyright = "2027, the upgradedmix maintainers"

extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
exclude_patterns = ["_build"]
html_theme = "furo"

default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"


def read_numpy_style(app, what, name, obj, options, lines):
    """The napoleon extension would also take a property's text, up to a colon, for its type."""
    if what in ("class", "method", "function"):
        lines[:] = NumpyDocstring(lines, Config(napoleon_use_param=False)).lines()


def setup(app):
    app.connect("autodoc-process-docstring", read_numpy_style)

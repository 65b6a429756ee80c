"""Keeps text as text in LaTeX and in spreadsheets."""

import re

_NUMBER = re.compile(r"\(?-?(\d+\.?\d*(e[-+]\d+)?|inf)\)?\**")

_LATEX = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "#$%&_{}"},
        # At the start of a row these would be read as arguments of the line break before it.
        **{sign: "{" + sign + "}" for sign in "[*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"$\sim$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r'\texttt{"}',
    }
)


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def latex(text: str) -> str:
    signed = re.sub(r"(?<![\w-])-(?=\d|inf\b)", "$-$", one_line(text).translate(_LATEX))
    return re.sub("-(?=-)", "-{}", signed)


def spreadsheet(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if runs else text

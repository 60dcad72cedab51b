"""The templates that lie beside a package's modules."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from oddsmith.text import printable, share_text


def templates(package: str) -> Environment:
    """Its own, and those that all pages share. They escape every value."""
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader("oddsmith", ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"printable": printable, "share": share_text, "count": "{:,.0f}".format}
    return pages


def script_of(package: str) -> tuple[str, str]:
    """A package's `page.js`, and the digest by which a content security policy allows it."""
    script = files(package).joinpath("page.js").read_text("utf-8")
    return script, b64encode(sha256(script.encode()).digest()).decode()

"""The templates that lie beside a package's modules."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def templates(package: str) -> Environment:
    """Its own, and those that all pages share. They escape every value."""
    return Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader("oddsmith", ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

"""Derived features: what an expert would take from a time, a URL, an address or an array.

Each goes into a field of its own, named after its source, as in `site.page:host`. `values` and `arrays` add
the cells, and `fields` names them.
"""

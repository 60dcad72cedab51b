"""Raw mail as cells. `mime` and `page` take a message apart, and `headers` and `layout` say what counts."""

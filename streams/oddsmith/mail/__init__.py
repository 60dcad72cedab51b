"""What mail servers call. `spamd` and `milter` speak the protocols, and `filter` answers both."""

"""What a process tells its operators: status, problems, metrics and the status page."""

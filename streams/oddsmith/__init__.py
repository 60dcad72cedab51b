"""The oddsmith service: Kafka, files, HTTP and the command line around `oddsmith_core`."""

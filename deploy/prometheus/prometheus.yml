global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# One job for each service: the rules and the dashboard add up a job's processes.
scrape_configs:
  - job_name: oddsmith
    static_configs:
      - targets: ["oddsmith:6066"]

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: opwire
    metrics_path: /metrics
    static_configs:
      - targets: ["opwire:8000"]

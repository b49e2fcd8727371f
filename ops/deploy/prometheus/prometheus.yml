# For docker-compose.yml, where a service's name resolves to all of its containers.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: purveyor
    dns_sd_configs:
      - {names: [worker, trainer, dashboard], type: A, port: 8642, refresh_interval: 15s}

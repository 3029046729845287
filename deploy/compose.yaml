# A demo of the whole chain: docker compose -f deploy/compose.yaml up --build
# Only the watcher's report asks for a password, so every port is published on loopback only.

x-logwatch: &logwatch
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  logwatch:
    <<: *logwatch
    # Makes a password at the first start: docker compose exec logwatch cat /state/password
    entrypoint: [sh, /demo/watch.sh, /state/password]
    command: [/logs]
    restart: unless-stopped
    ports: ["127.0.0.1:9877:9877"]
    volumes:
      - ./demo:/demo:ro
      - logs:/logs:ro
      - state:/state
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9877/healthz')"
      interval: 10s
      start_period: 30s

  # Stands in for three training jobs. Run it again for more: docker compose run --rm jobs
  jobs:
    <<: *logwatch
    entrypoint: [sh, /demo/jobs.sh, /logs]
    command: []
    volumes:
      - ./demo:/demo:ro
      - logs:/logs
    depends_on:
      logwatch:
        condition: service_healthy

  # Stands in for a pager and a ticket system: docker compose logs -f notices
  notices:
    <<: *logwatch
    entrypoint: [python, /demo/notices.py, 0.0.0.0, "8080"]
    command: []
    init: true
    volumes:
      - ./demo:/demo:ro

  prometheus:
    image: prom/prometheus:v2.42.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.25.0
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro

  pushgateway:
    image: prom/pushgateway:v1.5.1
    ports: ["127.0.0.1:9091:9091"]

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/logwatch/logwatch.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards/logwatch:ro

volumes:
  logs:
  state:
  prometheus:

# docker compose up --build --scale worker=3
# docker compose --profile monitoring up    adds Grafana at http://127.0.0.1:3000, and Prometheus
#
# MCP at http://127.0.0.1:8700/mcp, traces at http://127.0.0.1:16686. Nothing here asks for a
# password, so every port is published on loopback only. Before you publish the bridge's further,
# mount a toolbus.toml with callers in /app and drop --allow-anonymous: see docs/guides/identity.md.
name: toolbus

x-toolbus: &toolbus
  build: .
  environment:
    TOOLBUS_NATS: nats://nats:4222
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    OTEL_METRICS_EXPORTER: none  # Jaeger takes only traces.
  # Not on Jaeger: calls go on without a collector.
  depends_on:
    nats:
      condition: service_healthy
  # Reaps what mounted servers leave behind.
  init: true
  restart: unless-stopped
  # On SIGTERM the calls in hand are finished, and by default one may take five minutes.
  stop_grace_period: 5m30s

services:
  nats:
    image: nats:2.15-alpine
    command: [nats-server, --config, /etc/nats/toolbus.conf, --jetstream, --store_dir, /data,
              --port, "4222", --http_port, "8222"]
    ports:
      - 127.0.0.1:4222:4222
    volumes:
      - nats-data:/data
      - ./deploy/nats/nats.conf:/etc/nats/toolbus.conf:ro
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s
      timeout: 3s
      start_period: 30s
    restart: unless-stopped
    stop_grace_period: 30s

  bridge:
    <<: *toolbus
    command: [toolbus, bridge, --host, 0.0.0.0, --allow-anonymous, --allow-host, bridge]
    ports:
      - 127.0.0.1:8700:8700
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8700/readyz")
      interval: 5s
      timeout: 3s
      start_period: 30s

  # A worker opens no port, so there is none to probe; its heartbeats go to the catalog.
  worker:
    <<: *toolbus
    command: [toolbus, worker, examples/tools.py]

  # Keeps its traces in memory.
  jaeger:
    image: jaegertracing/jaeger:2.23.0
    ports:
      - 127.0.0.1:16686:16686
      - 127.0.0.1:4318:4318
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:13133/status"]
      interval: 10s
      timeout: 3s
      start_period: 30s
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-data:/prometheus
    configs:
      - source: prometheus-token
        target: /etc/prometheus/token
    restart: unless-stopped

  # Anyone may look, and nobody can sign in. Its dashboard is in deploy/grafana.
  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/toolbus.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

configs:
  # A bridge without callers ignores it. Under `secrets`, the variable could not be left unset.
  prometheus-token:
    content: ${PROMETHEUS_TOKEN:-none}

volumes:
  nats-data:
  prometheus-data:

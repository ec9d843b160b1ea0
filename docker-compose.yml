# Kafka, Neo4j, Prometheus, Grafana and txhound's services on one host. See docs/deployment.md.

x-long-running: &long-running
  restart: unless-stopped
  # Time to deliver what is in flight and to write a snapshot or a checkpoint.
  stop_grace_period: 60s
  logging:
    driver: json-file
    options:
      max-size: 20m
      max-file: "5"

x-txhound: &txhound
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka:
      condition: service_healthy

x-settings: &settings
  TXHOUND_KAFKA_SERVERS: kafka:19092
  TXHOUND_STATE_DIR: /var/lib/txhound
  TXHOUND_CONSOLE_URL: ${CONSOLE_URL:-http://127.0.0.1:8470}

x-metrics-settings: &metrics-settings
  TXHOUND_METRICS_HOST: 0.0.0.0
  TXHOUND_METRICS_PORT: "9470"

x-neo4j-settings: &neo4j-settings
  TXHOUND_NEO4J_URI: bolt://neo4j:7687
  TXHOUND_NEO4J_PASSWORD: "${NEO4J_PASSWORD:?copy .env.example to .env and choose a password}"

x-service: &service
  <<: [*txhound, *long-running]
  environment:
    <<: [*settings, *metrics-settings]
  volumes:
    - state:/var/lib/txhound
  healthcheck:
    # The image has no curl. urlopen raises on 503.
    test:
      - CMD
      - python
      - -c
      - import urllib.request as web; web.build_opener(web.ProxyHandler({})).open("http://127.0.0.1:9470/health", timeout=5)
    interval: 15s
    timeout: 10s
    retries: 3
    start_period: 120s

services:
  kafka:
    <<: *long-running
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client goes on to the address that its listener advertises, so the host needs its own.
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 20s
      timeout: 20s
      retries: 5
      start_period: 60s

  neo4j:
    <<: *long-running
    image: neo4j:5.26-community
    environment:
      NEO4J_AUTH: "neo4j/${NEO4J_PASSWORD:?copy .env.example to .env and choose a password}"
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_client_allow__telemetry: "false"
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_server_memory_pagecache_size: 1g
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    volumes:
      - neo4j:/data
    healthcheck:
      # The image takes NEO4J_PASSWORD for a setting, so only this command may have it.
      test:
        - CMD-SHELL
        - NEO4J_PASSWORD="$${NEO4J_AUTH#neo4j/}" cypher-shell --username neo4j "RETURN 1"
      interval: 20s
      timeout: 20s
      retries: 5
      start_period: 90s

  prometheus:
    <<: *long-running
    image: prom/prometheus:v3.5.1
    command:
      - --config.file=/etc/prometheus/txhound/compose.yml
      - --storage.tsdb.path=/prometheus
    # With these, Docker itself answers that a stopped service has no address. Otherwise it asks the
    # host's DNS, and on a SERVFAIL Prometheus keeps the old address, which another service may get.
    dns_opt: ["ndots:1"]
    dns_search: ["."]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - prometheus:/prometheus
      - ./deploy/prometheus:/etc/prometheus/txhound:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 20s
      timeout: 10s
      retries: 5
      start_period: 60s

  grafana:
    <<: *long-running
    image: grafana/grafana:12.3.1
    # With no password Grafana would take "admin". The other services must not need one.
    entrypoint:
      - sh
      - -c
      - ': "$${GF_SECURITY_ADMIN_PASSWORD:?set GRAFANA_PASSWORD in .env}"; exec /run.sh'
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_USERS_ALLOW_SIGN_UP: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/txhound/dashboards/pipeline.json
      GF_PATHS_PROVISIONING: /etc/grafana/txhound/provisioning
      DASHBOARDS_DIR: /etc/grafana/txhound/dashboards
      PROMETHEUS_URL: http://prometheus:9090
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana:/etc/grafana/txhound:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 20s
      timeout: 10s
      retries: 5
      start_period: 60s

  features:
    <<: *service
    command: [serve, features]

  scorer:
    <<: *service
    command: [serve, scorer]

  scorer-gpu:
    <<: *service
    profiles: [gpu]
    command: [serve, scorer, --device, cuda]
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              # compute brings the driver's CUDA library, and utility brings NVML.
              capabilities: [gpu, compute, utility]

  alerter:
    <<: *service
    command: [serve, alerter]

  graph:
    <<: *service
    command: [serve, graph]
    environment:
      <<: [*settings, *metrics-settings, *neo4j-settings]
    volumes: []
    depends_on:
      kafka:
        condition: service_healthy
      neo4j:
        condition: service_healthy

  forwarder:
    <<: *service
    profiles: [forwarder]
    command: [serve, forwarder]
    environment:
      <<: [*settings, *metrics-settings]
      TXHOUND_DESTINATIONS: ${DESTINATIONS:-}

  api:
    <<: *service
    profiles: [api]
    command: [serve, api]
    environment:
      <<: [*settings, *metrics-settings]
      # It exits until `docker compose run --rm tools tokens add NAME` has made a token.
      TXHOUND_API_HOST: 0.0.0.0
      TXHOUND_API_DATABASE: ${API_DATABASE:-}
    ports:
      - 127.0.0.1:8470:8470

  follow:
    <<: *service
    profiles: [follow]
    command: [follow]
    environment:
      <<: [*settings, *metrics-settings]
      TXHOUND_NODE: ${NODE_URLS:-}

  trainer:
    <<: *service
    profiles: [trainer]
    command: [serve, trainer]
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        PACKAGE: .[train]
    # Niceness counts only inside a container. This is what lets the scorers go first.
    cpu_shares: 2
    environment:
      <<: [*settings, *metrics-settings]
      TXHOUND_TRAINER_DATA: ${TRAINER_DATA:-}
    volumes:
      - state:/var/lib/txhound
      - ${DATA_DIR:-./data}:/data:ro

  tools:
    <<: *txhound
    profiles: [tools]
    environment:
      <<: [*settings, *neo4j-settings]
    volumes:
      - state:/var/lib/txhound
      - ${DATA_DIR:-./data}:/data:ro

volumes:
  kafka:
  neo4j:
  prometheus:
  grafana:
  state:

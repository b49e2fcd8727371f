# Kafka, Redis, Purveyor and its monitoring on one host. See docs/deployment.md.
name: purveyor

x-purveyor: &purveyor
  build:
    context: .
    dockerfile: ops/deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    PURVEYOR_KAFKA: kafka:19092
    PURVEYOR_REDIS: redis://:${REDIS_PASSWORD:?set it in .env, see docs/deployment.md}@redis:6379/0
    PURVEYOR_WEB__HOST: 0.0.0.0
    PURVEYOR_WEB__TOKEN: ${PURVEYOR_WEB__TOKEN:?set it in .env, see docs/deployment.md}
  volumes: ["data:/data"]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  worker:
    <<: *purveyor
    command: [worker]
    deploy: {replicas: 2}

  trainer:
    <<: *purveyor
    command: [trainer]

  dashboard:
    <<: *purveyor
    command: [dashboard]
    ports: ["127.0.0.1:8642:8642"]

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 20s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env, see docs/deployment.md}
    # The password goes in on standard input, because every user of the host can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        appendonly yes
        maxmemory-policy noeviction
        END
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./ops/deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, see docs/deployment.md}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./ops/deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

volumes:
  data:
  kafka:
  redis:
  prometheus:
  grafana:

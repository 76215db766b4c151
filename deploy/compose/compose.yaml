# opwire on all of this machine's GPUs, and a Prometheus that watches it. Start with deploy/up.
name: opwire

services:
  opwire:
    image: opwire:gpu
    build:
      context: ../..
      target: gpu
      args:
        CUDA: ${CUDA:-12}
    ports:
      # Loopback unless asked, because a published port gets past most host firewalls.
      - ${PUBLISH:-127.0.0.1:8000}:8000
    environment:
      OPWIRE_TOKEN_FILE: /run/secrets/token
      OPWIRE_DRAIN_TIMEOUT: "60"
    env_file:
      - runners.env
      # Further settings, such as OPWIRE_ALLOW_KERNELS=1. They win over runners.env.
      - path: ../secrets/opwire.env
        required: false
    secrets: [token]
    volumes:
      - kernel-cache:/var/cache/opwire
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 70s
    logging:
      # Every request gets a line, and Docker's default driver never drops one.
      driver: local
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  prometheus:
    image: prom/prometheus:v3.13.2
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

secrets:
  token:
    file: ../secrets/token

volumes:
  kernel-cache:
  metrics:

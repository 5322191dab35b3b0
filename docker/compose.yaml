# Copy env.example to .env, fill it in, and run `docker compose up --build`. See docs/deployment.md.
name: insightseg

x-insightseg: &insightseg
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  volumes:
    - insightseg:/data
  environment:
    INSIGHTSEG_PASSWORD: ${INSIGHTSEG_PASSWORD:?choose a password for the backend}
    INSIGHTSEG_DATABASE_URL: postgresql://insightseg:${POSTGRES_PASSWORD:?choose a password for PostgreSQL}@postgres/insightseg
    REDIS_URL: redis://:${REDIS_PASSWORD:?choose a password for Redis}@redis:6379/0
    LABEL_STUDIO_URL: http://label-studio:8080
    LABEL_STUDIO_API_KEY: ${LABEL_STUDIO_API_KEY:?choose 40 hex digits as the token}
  env_file:
    - path: backend.env # any further settings, such as INSIGHTSEG_VLM
      required: false
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  backend:
    <<: *insightseg
    networks:
      default:
        aliases: [backend.internal] # Label Studio refuses a webhook whose host has no dot
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:9090:9090

  worker:
    <<: *insightseg
    command: [worker]
    healthcheck:
      disable: true # the image's check asks the server
    deploy:
      replicas: ${WORKERS:-2}

  label-studio:
    image: heartexlabs/label-studio:1.23.2
    restart: unless-stopped
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:8080:8080
    volumes:
      - label-studio:/label-studio/data
    environment:
      LABEL_STUDIO_USERNAME: ${LABEL_STUDIO_USERNAME:?give the e-mail address of the first user}
      LABEL_STUDIO_PASSWORD: ${LABEL_STUDIO_PASSWORD:?choose a password for the first user}
      LABEL_STUDIO_USER_TOKEN: ${LABEL_STUDIO_API_KEY:?choose 40 hex digits as the token}
      LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN: "true"
      LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK: "true"
      # Label Studio refuses a backend on a private network unless both are off.
      ML_BLOCK_LOCAL_IP: "false"
      SSRF_PROTECTION_ENABLED: "false"
      COLLECT_ANALYTICS: "false"
      LATEST_VERSION_CHECK: "false"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
      DJANGO_DB: default
      POSTGRE_HOST: postgres
      POSTGRE_PORT: "5432"
      POSTGRE_NAME: labelstudio
      POSTGRE_USER: insightseg
      POSTGRE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    volumes:
      - postgres:/var/lib/postgresql/data
    configs:
      - source: label-studio-database
        target: /docker-entrypoint-initdb.d/label-studio.sql
    environment:
      POSTGRES_USER: insightseg
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, insightseg]
      interval: 5s
      retries: 12

  redis:
    image: redis:7.2
    restart: unless-stopped
    # Jobs live in PostgreSQL, so Redis saves nothing.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?choose a password for Redis}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?choose a password for Redis}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12

configs:
  label-studio-database:
    content: CREATE DATABASE labelstudio;

volumes:
  insightseg:
  label-studio:
  postgres:

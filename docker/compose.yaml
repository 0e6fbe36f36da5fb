# A database, a worker and the viewer on one machine. docs/operations.md explains it.
# The profile citus is the same on a coordinator and two nodes. docs/citus.md explains that.
name: cbidr

x-hardened: &hardened
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-cbidr: &cbidr
  <<: *hardened
  build: {context: .., dockerfile: docker/Dockerfile}
  user: cbidr
  init: true

x-postgres: &postgres
  <<: *hardened
  user: postgres
  restart: unless-stopped
  # Statements and their errors can quote patient data.
  command: >-
    postgres -c log_min_messages=log -c log_min_error_statement=panic -c log_error_verbosity=terse
    -c shared_buffers=1GB -c work_mem=64MB
  shm_size: 1gb
  healthcheck:
    test: [CMD, pg_isready, --host=127.0.0.1]  # while it is being set up, it listens only on its socket
    interval: 5s
    start_period: 1m

services:
  database:
    <<: *postgres
    image: pgvector/pgvector:pg18
    environment: &database-environment
      POSTGRES_DB: cbidr
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set a password for the superuser}
      CBIDR_OWNER_PASSWORD: ${CBIDR_OWNER_PASSWORD:?set a password for the role owner}
      CBIDR_WORKER_PASSWORD: ${CBIDR_WORKER_PASSWORD:?set a password for the role worker}
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - database:/var/lib/postgresql
      - ./roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro

  upgrade: &upgrade
    <<: *cbidr
    command: [cbidr, db, upgrade]
    environment:
      CBIDR_DATABASE_URL: postgresql://owner@database/cbidr
      PGPASSWORD: ${CBIDR_OWNER_PASSWORD:?set a password for the role owner}
    depends_on:
      database: {condition: service_healthy}

  worker: &worker
    <<: *cbidr
    restart: unless-stopped
    command: [cbidr, worker]
    environment:
      CBIDR_DATABASE_URL: postgresql://worker@database/cbidr
      PGPASSWORD: ${CBIDR_WORKER_PASSWORD:?set a password for the role worker}
    volumes: ["weights:/home/cbidr/.cache"]
    depends_on:
      upgrade: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, cbidr, status, --check, --max-age=inf, --max-failed=inf]
      interval: 1m
      start_period: 1m

  viewer: &viewer
    <<: *cbidr
    restart: unless-stopped
    # It signs its own certificate unless the volume holds one. It has no password: people sign in as database roles.
    command:
      - sh
      - -ec
      - |
        test -f tls/certificate.pem || openssl req -x509 -newkey rsa:3072 -noenc -days 825 -subj /CN=localhost \
            -addext subjectAltName=DNS:localhost -keyout tls/key.pem -out tls/certificate.pem
        exec cbidr serve --host 0.0.0.0 --port 8750 --url https://localhost:8750 \
            --certificate tls/certificate.pem --key tls/key.pem
    environment:
      CBIDR_DATABASE_URL: postgresql://database/cbidr
    ports: ["127.0.0.1:8750:8750"]
    volumes: ["tls:/home/cbidr/tls"]
    depends_on:
      upgrade: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('https://localhost:8750/', verify=False, trust_env=False).raise_for_status()"]
      interval: 30s
      start_period: 30s

  citus-node-1: &citus-node
    <<: *postgres
    profiles: [citus]
    build: {context: ., dockerfile: Dockerfile.citus}
    environment:
      <<: *database-environment
      PGPASSWORD: ${POSTGRES_PASSWORD:?set a password for the superuser}  # for Citus's own connections
    volumes: ["citus-node-1:/var/lib/postgresql"]

  citus-node-2:
    <<: *citus-node
    volumes: ["citus-node-2:/var/lib/postgresql"]

  citus-database:
    <<: *citus-node
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - citus-database:/var/lib/postgresql
      - ./roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
      - ./set-up-citus.sql:/docker-entrypoint-initdb.d/set-up-citus.sql:ro
    depends_on:
      citus-node-1: {condition: service_healthy}
      citus-node-2: {condition: service_healthy}

  citus-upgrade:
    <<: *upgrade
    profiles: [citus]
    environment:
      CBIDR_DATABASE_URL: postgresql://owner@citus-database/cbidr
      PGPASSWORD: ${CBIDR_OWNER_PASSWORD:?set a password for the role owner}
    depends_on:
      citus-database: {condition: service_healthy}

  citus-worker:
    <<: *worker
    profiles: [citus]
    environment:
      CBIDR_DATABASE_URL: postgresql://worker@citus-database/cbidr
      PGPASSWORD: ${CBIDR_WORKER_PASSWORD:?set a password for the role worker}
    depends_on:
      citus-upgrade: {condition: service_completed_successfully}

  citus-viewer:
    <<: *viewer
    profiles: [citus]
    environment:
      CBIDR_DATABASE_URL: postgresql://citus-database/cbidr
    depends_on:
      citus-upgrade: {condition: service_completed_successfully}

volumes:
  citus-database:
  citus-node-1:
  citus-node-2:
  database:
  weights:
  tls:

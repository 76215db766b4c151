# On top of compose.yaml, for a machine with no GPU. Start with deploy/up --cpu.
services:
  opwire:
    image: opwire:cpu
    build:
      target: cpu
    deploy: !reset null

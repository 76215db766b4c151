groups:
  - name: opwire
    rules:
      - alert: OpwireDown
        expr: up{job="opwire"} == 0
        for: 3m
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: OpwireDeviceHasNoWorker
        expr: opwire_workers == 0
        for: 3m
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} has no worker"
      - alert: OpwireWorkersRestarting
        expr: increase(opwire_worker_restarts_total[15m]) > 5
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} keeps losing its worker"
      - alert: OpwireOverloaded
        expr: rate(opwire_requests_total{route=~"/v1/(execute|validate)", status="503"}[5m]) > 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} is turning requests away"
      # A candidate that ends its runner is its author's business, but this is our own code.
      - alert: OpwireLosingRunners
        expr: increase(opwire_runners_lost_total{kind="devices"}[1h]) > 0
        annotations:
          summary: "{{ $labels.instance }} loses runners that judge devices: {{ $labels.cause }}"
      # One validation of a device is several requests, so that queue is seldom empty.
      - alert: OpwireCandidatesWaiting
        expr: opwire_validation_queue_depth{kind="pytorch"} > 0
        for: 15m
        annotations:
          summary: "candidates keep waiting for a runner on {{ $labels.instance }}"

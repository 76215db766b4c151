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
        expr: rate(opwire_requests_total{route="/v1/execute", status="503"}[5m]) > 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} is turning requests away"

# One replica for each GPU that is needed. Run it with `serve deploy deploy/ray-serve.yaml`.
# Every node needs opwire with the extras ray and cuda12 (or cuda13), and the token.
# For PyTorch candidates, add the extra torch, and `allow_kernels: true` to args.
http_options:
  host: 0.0.0.0
  port: 8000

applications:
  - name: opwire
    route_prefix: /
    import_path: opwire_server.ray_serve:application
    # The settings of `opwire serve`, with underscores.
    args:
      device: cuda
      token_file: /etc/opwire/token
    deployments:
      - name: opwire
        # A replica judges with one runner for each of its CPUs.
        ray_actor_options: {num_gpus: 1, num_cpus: 2}
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 2
        graceful_shutdown_timeout_s: 60

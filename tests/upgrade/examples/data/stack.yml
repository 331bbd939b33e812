# fairshard plan examples/data/stack.yml --nodes examples/data/nodes.json
#
# Everything fits. With TRANSCRIBERS=4 in the environment, one task waits for a GPU.

x-light: &light
  cpus: "0.5"
  memory: 256M

services:
  metrics:
    image: example/metrics
    deploy:
      mode: global
      resources:
        reservations: *light

  gateway:
    image: example/gateway
    ports:
      - { target: 8443, published: 443, mode: host }
    deploy:
      replicas: 2
      placement:
        preferences:
          - spread: node.labels.rack
      resources:
        reservations: *light

  transcribe:
    image: example/transcribe
    deploy:
      replicas: ${TRANSCRIBERS:-3}
      resources:
        reservations:
          cpus: "4"
          memory: 12G
          generic_resources:
            - discrete_resource_spec: { kind: GPU, value: 1 }

  search:
    image: example/search
    deploy:
      placement:
        constraints:
          - node.role == worker
      resources:
        reservations:
          <<: *light
          memory: 8G
          generic_resources:
            - discrete_resource_spec: { kind: SSD, value: 2 }

# docker compose -f compose.yaml -f compose.cuda.yaml up --build
x-cuda: &cuda
  build:
    args:
      TORCH_BACKEND: cu130
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  backend: *cuda
  worker: *cuda

# Ray's VM launcher: a CPU head, and workers of four GPUs that start when a job needs them.
# Replace REGISTRY, BUCKET and the instance profile, which must read and write that bucket.
cluster_name: imgcls
max_workers: 2
idle_timeout_minutes: 10
auth_mode: token

provider:
  type: aws
  region: us-east-1

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/imgcls
  container_name: imgcls
  run_options:
    - --ulimit nofile=65536:65536
    - --env IMGCLS_DATA=s3://BUCKET/photos
    - --env IMGCLS_RESULTS=s3://BUCKET/results
    - --env IMGCLS_CACHE=s3://BUCKET/cache
    - --env AWS_REGION=us-east-1

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # it drives the search, and trains nothing
    node_config:
      InstanceType: m6i.4xlarge
      IamInstanceProfile: { Name: imgcls-head }
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 200 }
  gpu-worker:
    min_workers: 0
    max_workers: 2
    resources: { CPU: 48, GPU: 4 }
    node_config:
      InstanceType: g5.12xlarge
      IamInstanceProfile: { Name: imgcls-worker }
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []

# The dashboard stays on loopback: reach it with `ray dashboard cluster/aws.yaml`.
head_start_ray_commands:
  - ray stop
  - cd /imgcls && ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

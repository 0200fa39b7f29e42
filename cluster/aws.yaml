# Ray's VM launcher: a CPU head, and workers of four GPUs that start when a job needs them.
# Replace REGISTRY, BUCKET and AMI_ID. The image needs Docker and an NVIDIA driver of 580 or later,
# which Ray's default lacks. This gives the newest that suits:
#   aws ec2 describe-images --owners amazon --output text \
#     --filters 'Name=name,Values=Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)*' \
#     --query 'sort_by(Images, &CreationDate)[-1].ImageId'
# Both instance profiles must read and write the bucket, and pull from the registry (ECR). The head
# starts the workers, so its own must also describe, run, tag, start, stop and terminate EC2
# instances, and have iam:PassRole on the workers' role.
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
      ImageId: &image AMI_ID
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
      ImageId: *image
      IamInstanceProfile: { Name: imgcls-worker }
      BlockDeviceMappings: *disk

initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin REGISTRY
setup_commands: []
head_setup_commands: []

# The dashboard stays on loopback: reach it with `ray dashboard cluster/aws.yaml`.
head_start_ray_commands:
  - ray stop
  - cd /imgcls && ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

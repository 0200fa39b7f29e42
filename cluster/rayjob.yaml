# KubeRay 1.6 or later. Replace REGISTRY and BUCKET, and put the AWS_* variables in the secret:
#   kubectl create secret generic imgcls-storage --from-env-file=aws.env
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: imgcls-bridge
spec:
  entrypoint: python jobs/tune_bridge.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP # reach the dashboard with kubectl port-forward
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: REGISTRY/imgcls
              workingDir: /imgcls
              env: &locations
                - { name: IMGCLS_DATA, value: "s3://BUCKET/photos" }
                - { name: IMGCLS_RESULTS, value: "s3://BUCKET/results" }
                - { name: IMGCLS_CACHE, value: "s3://BUCKET/cache" }
              envFrom: &credentials
                - secretRef: { name: imgcls-storage }
              resources:
                limits: { cpu: "8", memory: 48Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: REGISTRY/imgcls
                env: *locations
                envFrom: *credentials
                resources:
                  limits: { cpu: "32", memory: 128Gi, nvidia.com/gpu: "4" }

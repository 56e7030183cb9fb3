# A study on Kubernetes, through KubeRay. Edit the lines marked EDIT, then `kubectl apply -f rayjob.yaml`.
# docs/clusters.md explains the image and the credentials.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sergrid
spec:
  entrypoint: sergrid run open-benchmark  # EDIT: a ready study, or a study file in the image.
  shutdownAfterJobFinishes: true  # The results stay in the storage.
  rayClusterSpec:
    rayVersion: "2.61.0"  # EDIT: the image's.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 600}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # The head only runs the driver.
      template:
        spec:
          serviceAccountName: &account sergrid  # EDIT: one that may read and write the bucket.
          containers:
            - name: head
              image: &image my-team/sergrid:0.4.0  # EDIT
              env: &env
                - {name: SERGRID_STORAGE, value: "s3://my-sergrid-bucket/sergrid"}  # EDIT
                - {name: SERGRID_DATA, value: "s3://my-sergrid-bucket/data"}  # EDIT
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: nowhere}
              resources:
                limits: {cpu: 4, memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: 7, memory: 28Gi, nvidia.com/gpu: 1}

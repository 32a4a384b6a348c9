# One batch on eight pods. The image needs kimi-agent, git and the tasks' toolchains. The volume,
# which all pods mount, holds tasks.jsonl and the checkouts, and gets the results.
apiVersion: batch/v1
kind: Job
metadata:
  name: kimi-agent-batch
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      # A bad line or option will not get better. Other failures are retried, and resume.
      - action: FailIndex
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      containers:
        - name: batch
          image: your-image-with-kimi-agent
          # The pod is the only sandbox here. Exit 1 means only that some task was not fixed.
          command:
            - bash
            - -c
            - |
              kimi-agent batch /work/tasks.jsonl --out /work/results --shard "$JOB_COMPLETION_INDEX/8" \
                --sandbox none --mode auto --max-cost 2 --timeout 1800 &
              trap 'kill $!; wait $!; exit 130' TERM
              wait $! || { code=$?; [ "$code" = 1 ] || exit "$code"; }
          env:
            - name: KIMI_AGENT_HOME
              value: /tmp/kimi-agent
            - name: KIMI_AGENT_API_KEY
              valueFrom:
                secretKeyRef: {name: kimi-agent, key: api-key}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: kimi-agent-batch}

# Kubernetes takes two billion replicas, and its controllers would make pods until the machine had no memory left.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lab-size}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apps, batch]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources:
          [deployments, deployments/scale, replicasets, replicasets/scale, statefulsets, statefulsets/scale, jobs]
  validations:
    - expression: object.spec.?replicas.orValue(0) <= 2500 && object.spec.?parallelism.orValue(0) <= 2500
      message: "gpudrill: the lab runs at most 2,500 pods of one workload"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lab-size}
spec: {policyName: lab-size, validationActions: [Deny]}

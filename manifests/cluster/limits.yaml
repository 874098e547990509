# RBAC names the nodes and namespaces. These close the ways in which a change there could reach someone else's pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: "gpudrill-${drill}-nodes"}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes], resourceNames: $nodes}
  matchConditions:
    - name: drill
      expression: >-
        request.userInfo.username in
        ['system:serviceaccount:${drill}-system:oncall', 'system:serviceaccount:${drill}-system:operator']
  validations:
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.spec.?taints == oldObject.spec.?taints
        && object.spec.?podCIDR == oldObject.spec.?podCIDR
        && object.spec.?providerID == oldObject.spec.?providerID
      reason: Forbidden
      message: a drill may only cordon and uncordon a real node, since a label or a taint can evict other people's pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: "gpudrill-${drill}-nodes"}
spec:
  policyName: gpudrill-${drill}-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: "gpudrill-${drill}-pods"}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {matchLabels: {gpudrill.io/tenant-of: $drill}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: object.spec.?nodeSelector[?'gpudrill.io/drill'] == optional.of('${drill}')
      reason: Forbidden
      message: a drill's pod must stay on its nodes, with the nodeSelector gpudrill.io/drill=${drill}
    - expression: object.spec.?priorityClassName == optional.of('gpudrill-${drill}')
      reason: Forbidden
      message: a drill's pod must never preempt another, so it needs the priorityClassName gpudrill-${drill}
    - expression: "!object.spec.?affinity.?podAntiAffinity.hasValue()"
      reason: Forbidden
      message: a drill's pod may not have podAntiAffinity, which would keep other people's pods away
    - expression: >-
        object.spec.?volumes.orValue([]).all(v,
        has(v.emptyDir) || has(v.configMap) || has(v.secret) || has(v.projected) || has(v.downwardAPI))
      reason: Forbidden
      message: a drill's pod may not mount the site's storage
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: "gpudrill-${drill}-pods"}
spec:
  policyName: gpudrill-${drill}-pods
  validationActions: [Deny]

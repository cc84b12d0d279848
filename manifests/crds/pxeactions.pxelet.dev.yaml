# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxeactions.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Namespaced
  names:
    kind: PXEAction
    singular: pxeaction
    plural: pxeactions
    categories:
      - pxelet
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - type: string
          name: Verb
          jsonPath: .spec.action.verb
        - type: string
          name: User
          jsonPath: .spec.user
        - type: string
          name: Phase
          jsonPath: .status.phase
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: An action of an operator, which "pxelet hub run" carries out. The pxelet command creates it.
          required:
            - spec
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 63
            spec:
              type: object
              required:
                - action
                - user
                - preview
              description: The requested action.
              properties:
                action:
                  type: object
                  description: The action and its target.
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                user:
                  type: string
                  maxLength: 512
                  description: The Kubernetes user who requests it.
                preview:
                  type: string
                  maxLength: 64
                  description: The id of the preview that the user saw. If it has changed, nothing is done.
            status:
              type: object
              description: The result of the action.
              properties:
                phase:
                  type: string
                  enum:
                    - Running
                    - Done
                    - Failed
                  description: The state of the action. Absent until it starts.
                message:
                  description: Why it has failed.
                  type: string

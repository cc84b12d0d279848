# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxequestions.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Namespaced
  names:
    kind: PXEQuestion
    singular: pxequestion
    plural: pxequestions
    categories:
      - pxelet
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - type: string
          name: About
          jsonPath: .spec.about
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: A command's question to a site. It changes nothing there, and is deleted once it is read.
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
                - about
              description: The question.
              properties:
                about:
                  type: string
                  enum:
                    - journal
                    - steps
                    - history
                  description: For "pxelet logs", "events" or "history".
                name:
                  description: "The machine or the PXE. Absent: the agent, or all machines."
                  type: string
                  maxLength: 253
                lines:
                  description: How many lines of a journal.
                  type: integer
                  minimum: 1
                  maximum: 2000
                revision:
                  description: The revision whose spec is wanted.
                  type: integer
                  minimum: 1
            status:
              type: object
              description: What the site's agent answers.
              properties:
                result:
                  description: The answer, as JSON.
                  type: string
                error:
                  description: The error, if there is no result.
                  type: string

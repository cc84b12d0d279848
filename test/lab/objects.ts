/** The objects that tests apply. */

export const pxeNamed = <Spec extends object>(name: string, spec: Spec) => ({
  apiVersion: 'pxelet.dev/v1alpha1',
  kind: 'PXE',
  metadata: { name },
  spec,
});

export const secretNamed = (name: string, stringData: object) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { name },
  stringData,
});

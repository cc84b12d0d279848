import { onTestFinished } from 'vitest';
import type { KubeClient } from '../../agent/kube/client.ts';
import { eventually } from '../lab/eventually.ts';

/** Aborts when the running test ends. */
export function testSignal(): AbortSignal {
  const controller = new AbortController();
  onTestFinished(() => controller.abort());
  return controller.signal;
}

let serial = 0;

export async function freshNamespace(client: KubeClient): Promise<string> {
  const name = `ns-${serial++}`;
  await client.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } });
  return name;
}

export function configMap(namespace: string | undefined, name: string, data: object = { key: 'value' }) {
  return { apiVersion: 'v1', kind: 'ConfigMap', metadata: { namespace, name }, data };
}

/** Defines `Widget.GROUP`, served at the given versions. It is always stored as v1. */
export function widgetCrd(group: string, served = ['v1'], scope = 'Namespaced') {
  const size = { type: 'string', enum: ['small', 'large'] };
  const spec = { type: 'object', properties: { size } };
  const schema = { openAPIV3Schema: { type: 'object', properties: { spec } } };
  const versions = ['v1', 'v2'].map((name) => {
    return { name, served: served.includes(name), storage: name === 'v1', schema };
  });
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `widgets.${group}` },
    spec: { group, scope, names: { kind: 'Widget', plural: 'widgets' }, versions },
  };
}

export function widget(apiVersion: string, namespace: string | undefined, name: string) {
  return { apiVersion, kind: 'Widget', metadata: { namespace, name }, spec: { size: 'small' } };
}

/** Gives the user `namespace` these verbs, and no others, on the ConfigMaps of that namespace. */
export async function permit(admin: KubeClient, namespace: string, verbs: string[]) {
  const apiVersion = 'rbac.authorization.k8s.io/v1';
  const metadata = { namespace, name: 'agent' };
  const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'Role', name: 'agent' };
  const rules = [{ apiGroups: [''], resources: ['configmaps'], verbs }];
  await admin.apply({ apiVersion, kind: 'Role', metadata, rules });
  const subjects = [{ kind: 'User', name: namespace }];
  await admin.apply({ apiVersion, kind: 'RoleBinding', metadata, roleRef, subjects });
  for (const verb of verbs) {
    const spec = { user: namespace, resourceAttributes: { namespace, verb, resource: 'configmaps' } };
    const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
    const review = () => admin.request<{ status: { allowed: boolean } }>('POST', path, { spec });
    await eventually(async () => (await review()).status.allowed);
  }
}

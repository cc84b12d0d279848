import { LIMITS } from '../../../api/limits.ts';
import { LAST_APPLIED, ownerLabels } from '../../../api/names.ts';
import { describeRef, groupKindOf, type KubeObject, refOf } from '../../../api/object.ts';
import { messageOf } from '../../../lib/errors.ts';
import { parseDocumentsPaced } from '../../../lib/input/documents.ts';
import { isRecord } from '../../../lib/json.ts';
import type { Paced } from '../../../lib/wait.ts';
import type { NetworkFacts } from './facts.ts';
import { type Plan, PlanError, redact } from '../../../api/plan.ts';
import { renderK3sServer, renderTemplatePaced, stepLimit } from './template.ts';

/** Renders `spec.manifests`, once for the whole PXE. The objects gain our labels, and an export loses the server's fields. */
export function* renderManifests(shared: Plan, { host, ...network }: NetworkFacts): Paced<KubeObject[]> {
  const plan = { ...shared };
  const { spec } = plan;
  if (spec.manifests.length === 0) return [];
  const scope = {
    machines: spec.machines.map(({ name, macs, address, vars }) => ({
      name,
      macs,
      address,
      vars: { ...spec.vars, ...vars },
    })),
    site: plan.site,
    network,
    vars: spec.vars,
    secrets: plan.secrets,
    k3s: spec.k3s && {
      // Only when it is read: its template may need a var that each machine sets for itself.
      get server() {
        return renderK3sServer(plan, spec.vars);
      },
    },
    urls: { host },
  };
  const objects = new Map<string, KubeObject>();
  const checkSteps = stepLimit(plan, LIMITS.manifestSteps);
  let bytes = 0;

  for (const [index, source] of spec.manifests.entries()) {
    const path = ['spec', 'manifests', index];
    checkSteps(path);
    const text = yield* renderTemplatePaced(plan, path, source, scope);
    bytes += Buffer.byteLength(text);
    if (bytes > LIMITS.manifestBytes) {
      const message = `the manifests render to more than the limit of ${LIMITS.manifestBytes} bytes: split the PXE`;
      throw new PlanError({ path, message });
    }
    try {
      for (const { value } of yield* parseDocumentsPaced(text, 'the rendered text')) {
        const object = labelled(plan, value);
        const { namespace = plan.namespace, name } = object.metadata;
        const identity = [groupKindOf(object), namespace, name].join('/');
        if (objects.has(identity)) throw new Error(`${describeRef(refOf(object))} is rendered twice`);
        objects.set(identity, object);
        yield;
      }
    } catch (error) {
      throw new PlanError({ path, message: redact(messageOf(error), plan.secrets) });
    }
  }
  return [...objects.values()];
}

function labelled(plan: Plan, value: unknown): KubeObject {
  const { apiVersion, kind, metadata } = isRecord(value) ? value : {};
  const { name, namespace = '', labels } = isRecord(metadata) ? metadata : {};
  if (![apiVersion, kind, name].every((field) => typeof field === 'string' && field)) {
    throw new Error('each document needs an apiVersion, a kind and a metadata.name, as text');
  }
  if (typeof namespace !== 'string') throw new Error('metadata.namespace must be text');
  if (labels != null && !isRecord(labels)) throw new Error('metadata.labels must be a map');
  const object = withoutServerFields(value as KubeObject);
  const ours = ownerLabels(plan.name, plan.namespace);
  return { ...object, metadata: { ...object.metadata, labels: { ...object.metadata.labels, ...ours } } };
}

const SERVER_METADATA =
  /^(uid|resourceVersion|generation|selfLink|managedFields|ownerReferences|(creation|deletion)Timestamp|deletionGracePeriodSeconds)$/;
const CONTROLLERS_ANNOTATION =
  /^(deployment\.kubernetes\.io\/|deprecated\.daemonset\.|pv\.kubernetes\.io\/|volume\.(beta\.)?kubernetes\.io\/(storage-provisioner|selected-node)$)/;
const JOB_LABEL = /^(batch\.kubernetes\.io\/)?(controller-uid|job-name)$/;

const without = <T>(map: T, isDropped: (key: string) => boolean): T =>
  isRecord(map) ? (Object.fromEntries(Object.entries(map).filter(([key]) => !isDropped(key))) as T) : map;

/** `kubectl get` also prints what the server has set. It describes that one object, and a new one cannot have it. */
function withoutServerFields(object: KubeObject): KubeObject {
  const { uid, resourceVersion, managedFields, annotations } = object.metadata;
  if (!uid && !resourceVersion && !managedFields) return object;
  const { status, ...rest } = object;
  const metadata = without(object.metadata, (key) => SERVER_METADATA.test(key));
  if (object.kind === 'Job') metadata.labels = without(metadata.labels, (key) => JOB_LABEL.test(key));
  if (annotations)
    metadata.annotations = without(
      annotations,
      (key) => key === LAST_APPLIED || CONTROLLERS_ANNOTATION.test(key),
    );
  return {
    ...rest,
    metadata,
    ...(isRecord(object.spec) && { spec: withoutAllocations(object, object.spec) }),
  };
}

function withoutAllocations(object: KubeObject, spec: Record<string, unknown>): Record<string, unknown> {
  const annotations = object.metadata.annotations ?? {};
  switch (groupKindOf(object)) {
    case 'Service': {
      const isChosen = spec.clusterIP === 'None' || /"clusterIPs?":/.test(annotations[LAST_APPLIED] ?? '');
      return isChosen ? spec : without(spec, (key) => /^clusterIPs?$/.test(key));
    }
    case 'PersistentVolumeClaim':
      return annotations['pv.kubernetes.io/bound-by-controller']
        ? without(spec, (key) => key === 'volumeName')
        : spec;
    case 'Job.batch': {
      const { selector, template, ...rest } = spec;
      if (spec.manualSelector || !isRecord(template) || !isRecord(template.metadata)) return spec;
      const labels = without(template.metadata.labels, (key) => JOB_LABEL.test(key));
      return { ...rest, template: { ...template, metadata: { ...template.metadata, labels } } };
    }
    default:
      return spec;
  }
}

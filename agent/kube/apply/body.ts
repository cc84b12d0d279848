import { ownerLabels } from '../../api/names.ts';
import { groupKindOf, type KubeObject } from '../../api/object.ts';
import { messageOf } from '../../lib/errors.ts';
import { isRecord } from '../../lib/json.ts';
import type { Context } from './context.ts';
import { Refusal } from './refusal.ts';
import type { Target } from './targets.ts';

/** The object as it is sent: as written, but in its settled namespace and certain to have our labels. */
export function bodyOf({ owner, namespace }: Context, { desired, ref }: Target): KubeObject {
  let object: KubeObject;
  try {
    object = desired.body();
  } catch (error) {
    throw new Refusal(messageOf(error), { retry: true });
  }
  const labels = { ...object.metadata.labels, ...ownerLabels(owner, namespace) };
  const body = { ...object, metadata: { ...object.metadata, namespace: ref.namespace, labels } };
  return groupKindOf(ref) === 'Secret' ? withoutStringData(body) : body;
}

/** The server never removes a key that was applied as `stringData` and later left out. */
function withoutStringData({ stringData, ...secret }: KubeObject): KubeObject {
  if (stringData === undefined || stringData === null) return secret;
  const data = secret.data ?? {};
  if (!isRecord(stringData) || !isRecord(data)) {
    throw new Refusal('data and stringData must be maps of strings', { retry: false });
  }
  const encoded = Object.entries(stringData).map(([key, value]): [string, string] => {
    if (typeof value === 'string') return [key, Buffer.from(value).toString('base64')];
    throw new Refusal(`stringData.${key} must be a string: put it in quotes`, { retry: false });
  });
  return { ...secret, data: { ...data, ...Object.fromEntries(encoded) } };
}

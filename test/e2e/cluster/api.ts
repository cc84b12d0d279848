/** An admin's requests, through one `kubectl proxy`: a test asks too often to start a program each time. */
import { once } from 'node:events';
import { request } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { tempDir } from '../../lab/cleanup.ts';
import type { Host } from '../../lab/process.ts';
import { tool } from '../../lab/tools.ts';

const GROUPS = {
  pxe: 'apis/pxelet.dev/v1alpha1',
  pxemachine: 'apis/pxelet.dev/v1alpha1',
  lease: 'apis/coordination.k8s.io/v1',
  rolebinding: 'apis/rbac.authorization.k8s.io/v1',
};

/** `what` is `kind` or `kind/name`, in the singular. */
function pathOf(namespace: string, what: string): string {
  const [kind, ...name] = what.split('/');
  const scope = ['node', 'namespace'].includes(kind) ? [] : ['namespaces', namespace];
  return ['', GROUPS[kind] ?? 'api/v1', ...scope, `${kind}s`, ...name].join('/');
}

export async function startProxy(host: Host, kubeconfig: string) {
  const socketPath = join(tempDir('proxy'), 'socket');
  const proxy = host.start([
    tool('kubectl'),
    'proxy',
    '--kubeconfig',
    kubeconfig,
    '--unix-socket',
    socketPath,
  ]);
  await proxy.waitFor('Starting to serve');

  return (namespace: string) => {
    async function send(method: string, what: string, body?: object) {
      const headers = { 'content-type': `application/${method === 'PATCH' ? 'merge-patch+' : ''}json` };
      const asked = request({ socketPath, method, headers, path: pathOf(namespace, what), agent: false });
      const [response] = await once(asked.end(JSON.stringify(body)), 'response');
      const answer = JSON.parse(await text(response));
      if (response.statusCode >= 400) throw new Error(`${response.statusCode}: ${answer.message}`);
      return answer;
    }

    const create = (object) => send('POST', object.kind.toLowerCase(), object);
    const patch = (what: string, changes: object) => send('PATCH', what, changes);
    return {
      create,
      patch,
      get: (what: string) => send('GET', what),
      list: async (...kinds: string[]) =>
        (await Promise.all(kinds.map((kind) => send('GET', kind)))).flatMap(({ kind, items }) =>
          items.map((item) => ({ ...item, kind: kind.replace(/List$/, '') })),
        ),
      delete: (what: string) => send('DELETE', what),
      /** Creates each object, or merges it into the one that exists. */
      async apply(...objects) {
        for (const object of objects) {
          await create(object).catch((error) => {
            if (!error.message.startsWith('409')) throw error;
            return patch(`${object.kind.toLowerCase()}/${object.metadata.name}`, object);
          });
        }
      },
    };
  };
}

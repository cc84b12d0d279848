import type { Command } from 'commander';
import { ownNamespaces } from '../api/config.ts';
import { isRecord } from '../lib/json.ts';
import { clientOf } from './shared/client.ts';
import { readAll } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';
import { print } from './shared/output.ts';

type Target = [kind: string, name: string];
type Options = { filename?: string[] };

export function deleteCommand(parent: Command): void {
  parent
    .command('delete')
    .description("delete PXEs, here and at every peer, or the store's copy of Secrets")
    .argument('[kind]', 'pxe or secret')
    .argument('[names...]')
    .addOption(fileOption().makeOptionMandatory(false))
    .addHelpText('after', examples('pxelet delete pxe workers', 'pxelet delete -f workers.yaml'))
    .action(async (kind: string | undefined, names: string[], options: Options, command: Command) => {
      const client = await clientOf(command);
      const listed = options.filename ? await listedIn(options.filename, ownNamespaces(client.config)) : [];
      const targets = [...(kind ? named(kind, names) : []), ...listed];
      if (targets.length === 0 || targets.some(([kind, name]) => !name || !/^(pxe|secret)s?$/i.test(kind))) {
        throw new Error('say what to delete: "pxe NAME", "secret NAME" or "-f FILE"');
      }
      for (const [kind, name] of targets) {
        const isPxe = /^pxe/i.test(kind);
        await client.call(isPxe ? 'deletePxe' : 'deleteSecret', name);
        print(`${isPxe ? 'pxe' : 'secret'}/${name} deleted`);
      }
    });
}

/** `pxe a b`, or `pxe/a secret/b`. */
function named(first: string, rest: string[]): Target[] {
  if (!first.includes('/')) return rest.map((name) => [first, name]);
  return [first, ...rest].map((word) => word.split('/') as Target);
}

async function listedIn(files: string[], namespaces: string[]): Promise<Target[]> {
  return (await readAll(files)).map((document) => {
    const { kind, metadata } = isRecord(document.value) ? document.value : {};
    const { name, namespace } = isRecord(metadata) ? metadata : {};
    if (typeof kind !== 'string' || typeof name !== 'string') {
      throw new Error(document.explain({ path: [], message: 'needs a kind and a metadata.name' }));
    }
    if (namespace && !namespaces.some((own) => own === namespace)) {
      throw new Error(
        document.explain({
          path: ['metadata', 'namespace'],
          message: `this agent serves the namespace ${namespaces[0]}`,
        }),
      );
    }
    return [kind, name];
  });
}

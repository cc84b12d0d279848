import type { Command } from 'commander';
import { isRecord } from '../api/spec.ts';
import { clientOf } from './shared/client.ts';
import { readAll } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';
import { print } from './shared/output.ts';

type Target = [kind: string, name: string];

export function deleteCommand(parent: Command): void {
  parent
    .command('delete')
    .description("delete PXEs, here and at every peer, or the store's copy of Secrets")
    .argument('[kind]', 'pxe or secret')
    .argument('[names...]')
    .addOption(fileOption().makeOptionMandatory(false))
    .addHelpText('after', examples('pxelet delete pxe workers', 'pxelet delete -f workers.yaml'))
    .action(
      async (
        kind: string | undefined,
        names: string[],
        { filename }: { filename?: string[] },
        command: Command,
      ) => {
        const targets = [...(kind ? named(kind, names) : []), ...(filename ? await listedIn(filename) : [])];
        const unknown = targets.find(([kind]) => !/^(pxe|secret)s?$/i.test(kind));
        if (unknown || targets.length === 0)
          throw new Error('say what to delete: "pxe NAME", "secret NAME" or "-f FILE"');

        const client = await clientOf(command);
        for (const [kind, name] of targets) {
          const isPxe = /^pxe/i.test(kind);
          await client.call(isPxe ? 'deletePxe' : 'deleteSecret', name);
          print(`${isPxe ? 'pxe' : 'secret'}/${name} deleted`);
        }
      },
    );
}

function named(first: string, rest: string[]): Target[] {
  const [kind = '', ...name] = first.split('/');
  return [...name, ...rest].map((each) => [kind, each]);
}

async function listedIn(files: string[]): Promise<Target[]> {
  return (await readAll(files)).map((document) => {
    const { kind, metadata } = isRecord(document.value) ? document.value : {};
    if (typeof kind === 'string' && isRecord(metadata) && typeof metadata.name === 'string')
      return [kind, metadata.name];
    throw new Error(document.explain({ path: [], message: 'needs a kind and a metadata.name' }));
  });
}

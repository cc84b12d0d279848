/** The commands that take resource files: apply, diff, render and delete. */
import type { Command } from 'commander';
import { ownNamespaces } from '../api/config.ts';
import type { KubeObject } from '../api/object.ts';
import type { RawSpec } from '../api/spec.ts';
import { type Document, toYaml } from '../lib/input/documents.ts';
import { isRecord, stableJson } from '../lib/json.ts';
import { clientOf } from './shared/client.ts';
import { readAll, refuseFindings, submit } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';
import { print, printEdits, printWipes } from './shared/output.ts';
import { followDownloads } from './shared/progress.ts';

export function applyCommand(parent: Command): void {
  parent
    .command('apply')
    .description('create or replace PXEs and Secrets, with or without k3s')
    .addOption(fileOption())
    .option('--wait', 'show the downloads until they have ended')
    .addHelpText('after', examples('pxelet apply -f workers.yaml', 'pxelet apply -f site/ --wait'))
    .action(async ({ filename, wait }: { filename: string[]; wait?: boolean }, command: Command) => {
      const client = await clientOf(command);
      const { pxes, secrets } = await submit(client, await readAll(filename));
      for (const { name, change } of secrets) print(`secret/${name} ${change}`);
      printEdits(pxes);
      if (wait) await followDownloads(client);
    });
}

export function diffCommand(parent: Command): void {
  parent
    .command('diff')
    .description('show what apply would change, and which disks it would wipe')
    .addOption(fileOption())
    .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
    .addHelpText(
      'after',
      `${examples('pxelet diff -f workers.yaml')}\n\nAs with kubectl, the exit code is 1 if anything differs, and 2 on an error.`,
    )
    .action(async ({ filename }: { filename: string[] }, command: Command) => {
      process.exitCode = 2;
      const { createTwoFilesPatch, FILE_HEADERS_ONLY } = await import('diff');
      const { pxes, secrets } = await submit(await clientOf(command), await readAll(filename), {
        dryRun: true,
      });
      const changed = <T extends { change: string }>(results: T[]): T[] =>
        results.filter(({ change }) => change !== 'unchanged');

      for (const { name, change } of changed(secrets)) print(`secret/${name} would be ${change}`);
      for (const { name, change, before, after, wipes } of changed(pxes)) {
        const options = { headerOptions: FILE_HEADERS_ONLY };
        print(
          createTwoFilesPatch(
            `stored/${name}`,
            `given/${name}`,
            sorted(before),
            sorted(after),
            undefined,
            undefined,
            options,
          ).trimEnd(),
        );
        print(`pxe/${name} would be ${change}`);
        printWipes(wipes);
      }
      process.exitCode = changed([...pxes, ...secrets]).length ? 1 : 0;
    });
}

/** An API server sorts keys and people do not. That is no difference. */
function sorted(spec: RawSpec | undefined): string {
  return spec ? toYaml(JSON.parse(stableJson({ spec }))) : '';
}

export function renderCommand(parent: Command): void {
  parent
    .command('render')
    .description('print the objects that PXEs render to; needs no agent')
    .addOption(fileOption())
    .addHelpText(
      'after',
      examples(
        'pxelet render -f workers.yaml',
        'pxelet render -f workers.yaml | kubectl apply --dry-run=client -f -',
      ),
    )
    .action(async ({ filename }: { filename: string[] }) => {
      const objects = await render(await readAll(filename));
      process.stdout.write(objects.map((object) => toYaml(JSON.parse(JSON.stringify(object)))).join('---\n'));
    });
}

async function render(documents: Document[]): Promise<KubeObject[]> {
  const { previewObjects } = await import('../site/commands/render.ts');
  const { objects, findings } = previewObjects(documents.map(({ value }) => value));
  refuseFindings(documents, findings);
  return objects;
}

type Target = [kind: string, name: string];
type DeleteOptions = { filename?: string[] };

export function deleteCommand(parent: Command): void {
  parent
    .command('delete')
    .description("delete PXEs, here and at every peer, or the store's copy of Secrets")
    .argument('[kind]', 'pxe or secret')
    .argument('[names...]')
    .addOption(fileOption().makeOptionMandatory(false))
    .addHelpText('after', examples('pxelet delete pxe workers', 'pxelet delete -f workers.yaml'))
    .action(async (kind: string | undefined, names: string[], options: DeleteOptions, command: Command) => {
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

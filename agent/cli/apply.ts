/** The commands that take resource files: apply, diff, render and delete. */
import { createInterface } from 'node:readline';
import { isatty, ReadStream } from 'node:tty';
import { type Command, Option } from 'commander';
import { ownNamespaces } from '../api/config.ts';
import type { KubeObject } from '../api/object.ts';
import type { RawSpec } from '../api/spec.ts';
import { type Document, toYaml } from '../lib/input/documents.ts';
import { isRecord, stableJson } from '../lib/json.ts';
import type { ApplyReply } from '../site/edits/apply.ts';
import { callerOf, clientOf } from './shared/client.ts';
import { readAll, refuseFindings, submit } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';
import { print, printEdits, printNotes, printUpgrades, printWipes, warn } from './shared/output.ts';
import { followDownloads } from './shared/progress.ts';

interface ApplyOptions {
  filename: string[];
  replace?: boolean;
  dryRun?: boolean;
  yes?: boolean;
  wait?: boolean;
}

const replaceOption = (): Option =>
  new Option('--replace', 'replace the whole spec, even if the file is an export from "get"');

export function applyCommand(parent: Command): void {
  parent
    .command('apply')
    .description('create or change PXEs and Secrets, with or without k3s')
    .addOption(fileOption())
    .addOption(replaceOption())
    .option('--dry-run', 'show what would change, and store nothing')
    .option('-y, --yes', "on a terminal, do not ask before undoing someone else's edit")
    .addOption(new Option('--wait', 'wait for the downloads, and show their progress').conflicts('site'))
    .addHelpText('after', examples('pxelet apply -f workers.yaml', 'pxelet apply -f site/ --wait'))
    .action(async ({ filename, replace, dryRun, yes, wait }: ApplyOptions, command: Command) => {
      const client = await callerOf(command);
      const documents = await readAll(filename);
      const asks = !yes && !dryRun && isatty(0) && isatty(1);
      let reply = await submit(client, documents, { replace, dryRun, answered: asks ? '' : undefined });
      // It asks again if there was a further edit while it waited for the answer.
      while (reply.question) {
        printApplied(reply, ' (not yet)');
        if (!(await agrees('Undo these edits?'))) throw new Error('nothing was changed');
        reply = await submit(client, documents, { replace, answered: reply.question });
      }
      printApplied(reply, dryRun ? ' (dry run)' : '');
      if (dryRun) return;
      if (wait) await followDownloads(client);
      // The edit has succeeded, so this must not fail the command. With --site the call is not available.
      for (const { pxe, message } of await client.call('bootFileDoubts').catch(() => []))
        if (reply.pxes.some(({ name }) => name === pxe)) warn(`warning: pxe/${pxe}: ${message}`);
    });
}

function printApplied({ pxes, secrets }: ApplyReply, suffix: string): void {
  for (const { name, change } of secrets) print(`secret/${name} ${change}${suffix}`);
  printEdits(pxes, suffix);
}

async function agrees(question: string): Promise<boolean> {
  process.stdout.write(`${question} [y/N] `);
  // Not process.stdin, which has ended if the documents were typed into it.
  const input = new ReadStream(0);
  try {
    for await (const line of createInterface({ input })) return /^y(es)?$/i.test(line.trim());
    return false;
  } finally {
    input.destroy();
  }
}

export function diffCommand(parent: Command): void {
  parent
    .command('diff')
    .description('show what apply would change, and which disks it would wipe')
    .addOption(fileOption())
    .addOption(replaceOption())
    .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
    .addHelpText(
      'after',
      `${examples('pxelet diff -f workers.yaml')}\n\nAs with kubectl, the exit code is 1 if anything differs, and 2 on an error.`,
    )
    .action(async ({ filename, replace }: ApplyOptions, command: Command) => {
      process.exitCode = 2;
      const { FILE_HEADERS_ONLY, formatPatch, structuredPatch } = await import('diff');
      const { pxes, secrets } = await submit(await callerOf(command), await readAll(filename), {
        replace,
        dryRun: true,
      });
      const changed = <T extends { change: string }>(results: T[]): T[] =>
        results.filter(({ change }) => change !== 'unchanged');

      for (const { name, change } of changed(secrets)) print(`secret/${name} would be ${change}`);
      for (const { name, change, before, after, notes, wipes, upgrades } of changed(pxes)) {
        const [from, to] = [`stored/${name}`, `given/${name}`];
        const patch = structuredPatch(from, to, sorted(before), sorted(after));
        print(formatPatch(patch, FILE_HEADERS_ONLY).trimEnd());
        print(`pxe/${name} would be ${change}`);
        printNotes(notes);
        printWipes(wipes);
        printUpgrades(upgrades);
      }
      process.exitCode = changed([...pxes, ...secrets]).length ? 1 : 0;
    });
}

/** An API server sorts keys, so their order must not show as a difference. */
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
  const { previewObjects } = await import('../site/edits/render.ts');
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
        if (/^pxe/i.test(kind)) printEdits([await client.call('deletePxe', name)]);
        else {
          await client.call('deleteSecret', name);
          print(`secret/${name} deleted`);
        }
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

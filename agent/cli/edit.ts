import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import type { Command } from 'commander';
import { DIGEST_ANNOTATION } from '../api/names.ts';
import { messageOf } from '../lib/errors.ts';
import { decodeText, DocumentError, parseDocuments, toYaml } from '../lib/input/documents.ts';
import { isRecord } from '../lib/json.ts';
import type { PxeView } from '../site/status/views.ts';
import { type Caller, callerOf, getPxe } from './shared/client.ts';
import { FindingsError, submit } from './shared/documents.ts';
import { examples, pxeName } from './shared/options.ts';
import { print, printEdits } from './shared/output.ts';

/** Below the text, so that the line numbers in an error stay true. */
const ERROR_MARK = '\n# pxelet rejected this edit. Fix it, or save the file unchanged to cancel.\n';

export function editCommand(parent: Command): void {
  parent
    .command('edit')
    .description('change a PXE in $EDITOR')
    .argument('<name...>', 'NAME, or pxe NAME')
    .addHelpText('after', examples('pxelet edit pxe workers', 'EDITOR=nano pxelet edit workers'))
    .action(async (words: string[], _options: object, command: Command) => {
      const name = pxeName(words);
      const client = await callerOf(command);
      const pxe = await getPxe(client, name);

      const file = join(mkdtempSync(join(tmpdir(), 'pxelet-')), `${name}.yaml`);
      try {
        await editUntilTaken(client, pxe, file);
      } catch (error) {
        throw new Error(`${messageOf(error)}\nyour edit is kept in ${file}`, { cause: error });
      }
      rmSync(dirname(file), { recursive: true });
    });
}

async function editUntilTaken(client: Caller, pxe: PxeView, file: string): Promise<void> {
  const { apiVersion, kind, spec } = pxe;
  const {
    generation,
    annotations: { [DIGEST_ANNOTATION]: digest, ...annotations } = {},
    ...rest
  } = pxe.metadata;
  const metadata = { ...rest, ...(Object.keys(annotations).length > 0 && { annotations }) };
  const original = toYaml({ apiVersion, kind, metadata, spec });
  let [text, failure]: [string, Error | undefined] = [original, undefined];
  for (;;) {
    writeFileSync(file, text + (failure ? ERROR_MARK + failure.message.replace(/^/gm, '# ') + '\n' : ''));
    const edited = withoutError(runEditor(file));
    if (failure && edited === text) throw failure;
    text = edited;
    try {
      const documents = parseDocuments(text, basename(file));
      if (text === original || documents.length === 0) return print('Edit cancelled: nothing was changed.');
      const names = documents.map(
        ({ value }) => isRecord(value) && isRecord(value.metadata) && value.metadata.name,
      );
      if (names.join() !== metadata.name)
        throw new FindingsError(`the file must hold the PXE ${metadata.name}, and nothing else`);
      return printEdits((await submit(client, documents, { base: spec })).pxes);
    } catch (error) {
      if (!(error instanceof FindingsError || error instanceof DocumentError)) throw error;
      failure = error;
    }
  }
}

/** What was typed below the comment is part of the edit. */
function withoutError(text: string): string {
  const [above = '', ...below] = text.split(ERROR_MARK);
  return [above, ...below.map((part) => part.replace(/^(#.*\n?)*/, '')).filter(Boolean)].join('\n');
}

function runEditor(file: string): string {
  const editor = process.env.VISUAL || process.env.EDITOR || 'vi';
  // The variable may hold arguments, so a shell reads it. The file's name stays an argument.
  const { status } = spawnSync('/bin/sh', ['-c', `${editor} "$1"`, 'sh', file], { stdio: 'inherit' });
  if (status !== 0) throw new Error(`the editor "${editor}" failed: set $EDITOR to one that works`);
  return decodeText(readFileSync(file), file);
}

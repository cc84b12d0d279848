import { type Command, InvalidArgumentError } from 'commander';
import { LIMITS } from '../api/limits.ts';
import { callerOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print } from './shared/output.ts';

function linesArgument(text: string): number {
  const lines = Number(/^\d+$/.exec(text)?.[0]);
  if (lines >= 1 && lines <= LIMITS.journalLines) return lines;
  throw new InvalidArgumentError(`Expected a number from 1 to ${LIMITS.journalLines}.`);
}

export function logsCommand(parent: Command): void {
  parent
    .command('logs')
    .description("print the end of a node's journal or of the agent's log, with the site's Secrets redacted")
    .argument('[name]', 'the machine (default: agent)')
    .option('-n, --lines <number>', 'how many lines; the output is limited to 60 kB', linesArgument, 200)
    .addHelpText(
      'after',
      examples('pxelet logs node-1', 'pxelet logs agent -n 50', 'pxelet logs node-1 --site store-0042'),
    )
    .action(async (name: string | undefined, { lines }: { lines: number }, command: Command) => {
      print((await (await callerOf(command)).call('journal', name, lines)).trimEnd());
    });
}

import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { needsPerson } from '../api/verdict.ts';
import { type Caller, callerOf } from './shared/client.ts';
import { isFromHub } from './shared/hub.ts';
import { examples } from './shared/options.ts';
import { print, printEdits, stepLine } from './shared/output.ts';

const LOOK_EVERY_MS = 500;

/** Prints the machine's steps until its entry is gone, or it needs a person. */
async function follow(client: Caller, name: string, known: Set<string>): Promise<void> {
  for (; ; await sleep(LOOK_EVERY_MS)) {
    const status = (await client.call('machines')).find(({ metadata }) => metadata.name === name)?.status;
    for (const line of (await client.call('steps', name)).map(stepLine)) {
      if (!known.has(line)) print(line);
      known.add(line);
    }
    if (!status) return;
    const stop = status.halted ?? (needsPerson(status) && status.waiting);
    if (stop) throw new Error(`${name} is not retired yet, and waits: ${stop}`);
  }
}

export function retireCommand(parent: Command): void {
  parent
    .command('retire')
    .description('drain a machine, take it out of the cluster, and remove its entry')
    .argument('<name>', 'the machine')
    .option('--erase', 'first erase every disk of its box, and verify the erasure')
    .option('--no-wait', 'return at once, as with --site; "pxelet events" shows the rest')
    .option('--cancel', 'cancel a retirement that has erased nothing yet')
    .addHelpText('after', examples('pxelet retire node-3', 'pxelet retire node-3 --erase'))
    .action(
      async (
        name: string,
        options: { erase?: boolean; wait: boolean; cancel?: boolean },
        command: Command,
      ) => {
        if (options.cancel && options.erase) throw new Error('give either --erase or --cancel');
        const client = await callerOf(command);
        if (options.cancel) {
          await client.call('cancelRetirement', name);
          return print(
            isFromHub(command) ? `${name} stays, if the site learns of this in time` : `${name} stays`,
          );
        }
        const known = new Set((await client.call('steps', name)).map(stepLine));
        printEdits(await client.call('retire', name, options.erase === true));
        // The site may be away for weeks.
        if (isFromHub(command))
          print(
            'The site starts once it has the request. "pxelet get operations" with --site shows the progress.',
          );
        else if (options.wait) await follow(client, name, known);
      },
    );
}

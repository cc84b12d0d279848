import { createInterface } from 'node:readline';
import { type Command, Option } from 'commander';
import type { Step } from '../site/store/steps.ts';
import { clientOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, stepLine } from './shared/output.ts';

export function eventsCommand(parent: Command): void {
  parent
    .command('events')
    .description("print the newest steps of machines' boots")
    .argument('[machine]', 'only this machine')
    .option('-f, --follow', 'go on printing steps as they happen')
    .addOption(new Option('-o, --output <format>', 'print one JSON object a line').choices(['json']))
    .addHelpText('after', examples('pxelet events --follow', 'pxelet events node-1'))
    .action(
      async (
        machine: string | undefined,
        options: { follow?: boolean; output?: 'json' },
        command: Command,
      ) => {
        const client = await clientOf(command);
        if (
          machine !== undefined &&
          !(await client.call('machines')).some(({ metadata }) => metadata.name === machine)
        ) {
          throw new Error(`no machine ${machine} is served: "pxelet get machines" lists them`);
        }
        const show = (step: Step): void => print(options.output ? JSON.stringify(step) : stepLine(step));
        if (!options.follow) return (await client.call('steps', machine)).forEach(show);

        // Nobody reads any more.
        process.stdout.on('error', () => process.exit());
        const input = await client.open(
          `/events?${new URLSearchParams(machine ? { machine } : {}).toString()}`,
        );
        const lines = createInterface({ input }).on('line', (line) => show(JSON.parse(line) as Step));
        await new Promise((resolve) => lines.on('error', resolve).on('close', () => resolve(undefined)));
        throw new Error('the agent has stopped');
      },
    );
}

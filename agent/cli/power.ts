/** The commands that switch machines: power and restart. */
import { Argument, type Command } from 'commander';
import { INSTALLERS_CHOICE, WILL_BE_WIPED } from '../api/machine.ts';
import { POWER_ACTIONS, type PowerAction } from '../api/power.ts';
import { callerOf, clientOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, printEdits } from './shared/output.ts';

export function powerCommand(parent: Command): void {
  parent
    .command('power')
    .description("show or switch a machine's power at once, with no drain")
    .addArgument(new Argument('<action>').choices(POWER_ACTIONS))
    .argument('<name>', 'the machine')
    .addHelpText('after', examples('pxelet power status node-1', 'pxelet power cycle node-1'))
    .action(async (action: PowerAction, name: string, _options: object, command: Command) => {
      const client = await clientOf(command);
      const { state, armed, disk = INSTALLERS_CHOICE } = await client.call('power', name, action);
      const unseen = action === 'status' ? 'has an unknown power state' : 'was told to start';
      print(`${name} ${state === 'unknown' ? unseen : `is ${state}`}`);
      if (armed) print(`  ${name} ${WILL_BE_WIPED}, on ${disk}`);
    });
}

export function restartCommand(parent: Command): void {
  parent
    .command('restart')
    .description('drain and restart machines, within the install window and maxUnavailable')
    .argument('<names...>', 'the machines')
    .addHelpText('after', examples('pxelet restart node-1', 'pxelet restart node-1 node-2'))
    .action(async (names: string[], _options: object, command: Command) => {
      printEdits(await (await callerOf(command)).call('restart', names));
      print('The restart is requested. "pxelet get machines" shows its progress.');
    });
}

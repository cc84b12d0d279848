import { Command, type ParseOptionsResult } from 'commander';
import { DEFAULT_CONFIG_PATH } from '../daemon/config.ts';
import { VERSION } from '../api/version.ts';
import { applyCommand, deleteCommand, diffCommand, renderCommand } from './apply.ts';
import { assetsCommand } from './assets.ts';
import { backupCommand, restoreCommand } from './backup.ts';
import { completionCommand } from './completion.ts';
import { describeCommand } from './describe.ts';
import { doctorCommand } from './doctor.ts';
import { editCommand } from './edit.ts';
import { eventsCommand } from './events.ts';
import { getCommand } from './get.ts';
import { hubCommand } from './hub.ts';
import { logsCommand } from './logs.ts';
import {
  adoptCommand,
  confirmCommand,
  forgetCommand,
  importCommand,
  reinstallCommand,
  replaceCommand,
  upgradeCommand,
} from './machines.ts';
import { mediaCommand } from './media.ts';
import { powerCommand, restartCommand } from './power.ts';
import { probeCommand } from './probe.ts';
import { publishCommand } from './publish.ts';
import { retireCommand } from './retire.ts';
import { historyCommand, resolveCommand, rollbackCommand } from './revisions.ts';
import { setupCommand } from './setup.ts';
import { configFlag } from './shared/client.ts';
import { kubeconfigOption, siteArgument } from './shared/hub.ts';
import { examples } from './shared/options.ts';
import { statusCommand } from './status.ts';

const GROUPS: Record<string, ((parent: Command) => void)[]> = {
  'Run the agent:': [
    setupCommand,
    runCommand,
    statusCommand,
    doctorCommand,
    probeCommand,
    backupCommand,
    restoreCommand,
    completionCommand,
  ],
  'Edit:': [
    applyCommand,
    editCommand,
    deleteCommand,
    diffCommand,
    renderCommand,
    historyCommand,
    rollbackCommand,
    resolveCommand,
  ],
  'Inspect:': [getCommand, describeCommand, eventsCommand, logsCommand],
  'Machines:': [
    adoptCommand,
    importCommand,
    reinstallCommand,
    upgradeCommand,
    restartCommand,
    powerCommand,
    replaceCommand,
    confirmCommand,
    retireCommand,
    forgetCommand,
    assetsCommand,
  ],
  'At the hub:': [hubCommand, mediaCommand, publishCommand],
};

const WORK_FROM_HUB = [
  ...'get describe status doctor events history logs'.split(' '),
  ...'diff apply edit adopt import replace reinstall restart upgrade confirm resolve retire'.split(' '),
];

/** Takes `--site` and `--kubeconfig` before the command too, as kubectl takes `-n`. Only some commands have them. */
class Program extends Command {
  override parseOptions(args: string[]): ParseOptionsResult {
    const { operands, unknown } = super.parseOptions(args);
    const rest = [...unknown];
    const leading: string[] = [];
    while (operands.length === 0 && /^--(site|kubeconfig)(=|$)/.test(rest[0] ?? ''))
      leading.push(...rest.splice(0, rest[0]?.includes('=') ? 1 : 2));
    if (leading.length === 0) return { operands, unknown };
    const command = super.parseOptions(rest);
    return { operands: command.operands, unknown: [...leading, ...command.unknown] };
  }
}

export function createProgram(): Command {
  const program = new Program('pxelet')
    .description('Turns bare metal at an edge site into k3s nodes.')
    .version(VERSION)
    .option('--config <file>', `the agent's config (default: $PXELET_CONFIG, else ${DEFAULT_CONFIG_PATH})`)
    .configureHelp({ showGlobalOptions: true });
  for (const [heading, commands] of Object.entries(GROUPS)) {
    program.commandsGroup(heading);
    for (const addTo of commands) addTo(program);
  }
  for (const command of program.commands.filter((each) => WORK_FROM_HUB.includes(each.name())))
    command
      .option('--site <name>', 'work on this site from the hub', siteArgument)
      .addOption(kubeconfigOption());
  return program;
}

function runCommand(parent: Command): void {
  parent
    .command('run')
    .description('run the agent')
    .option('--take-over', 'take over the namespace from a dead agent that still holds its Lease')
    .addHelpText('after', examples('pxelet run --config ./config.yaml', 'pxelet run --take-over'))
    .action(async (options: { takeOver?: boolean }, command: Command) => {
      const { runAgent } = await import('../daemon/process.ts');
      await runAgent(configFlag(command), options);
    });
}

import { Command } from 'commander';
import { DEFAULT_CONFIG_PATH } from '../daemon/config.ts';
import { VERSION } from '../daemon/version.ts';
import { adoptCommand } from './adopt.ts';
import { applyCommand } from './apply.ts';
import { assetsCommand } from './assets.ts';
import { backupCommand } from './backup.ts';
import { completionCommand } from './completion.ts';
import { deleteCommand } from './delete.ts';
import { describeCommand } from './describe.ts';
import { diffCommand } from './diff.ts';
import { doctorCommand } from './doctor.ts';
import { editCommand } from './edit.ts';
import { eventsCommand } from './events.ts';
import { forgetCommand } from './forget.ts';
import { getCommand } from './get.ts';
import { historyCommand } from './history.ts';
import { hubCommand } from './hub.ts';
import { importCommand } from './import.ts';
import { probeCommand } from './probe.ts';
import { reinstallCommand } from './reinstall.ts';
import { renderCommand } from './render.ts';
import { replaceCommand } from './replace.ts';
import { resolveCommand } from './resolve.ts';
import { restoreCommand } from './restore.ts';
import { rollbackCommand } from './rollback.ts';
import { runCommand } from './run.ts';
import { setupCommand } from './setup.ts';
import { statusCommand } from './status.ts';

const GROUPS: Record<string, ((parent: Command) => void)[]> = {
  'Run it:': [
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
  'Look:': [getCommand, describeCommand, eventsCommand],
  'Machines:': [adoptCommand, importCommand, reinstallCommand, replaceCommand, forgetCommand, assetsCommand],
  'At the hub:': [hubCommand],
};

export function createProgram(): Command {
  const program = new Command('pxelet')
    .description('Turns bare metal at an edge site into k3s nodes.')
    .version(VERSION)
    .option('--config <file>', `the agent's config (default: $PXELET_CONFIG, else ${DEFAULT_CONFIG_PATH})`)
    .configureHelp({ showGlobalOptions: true });
  for (const [heading, commands] of Object.entries(GROUPS)) {
    program.commandsGroup(heading);
    for (const addTo of commands) addTo(program);
  }
  return program;
}

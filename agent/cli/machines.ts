/** The commands that change machines: adopt, import, reinstall, upgrade, replace, confirm and forget. */
import { type Command, Option } from 'commander';
import { readBytes } from '../lib/input/files.ts';
import type { Mac } from '../lib/mac.ts';
import { counted } from '../lib/words.ts';
import type { AdoptOptions } from '../site/edits/machines.ts';
import { callerOf, clientOf } from './shared/client.ts';
import { examples, macArgument, varArgument, type Vars } from './shared/options.ts';
import { print, printEdits, printNotes, printUpgrades, printWipes, warn } from './shared/output.ts';

const otherBoxOption = (): Option =>
  new Option('--other-box', 'this is a different box, although an installed machine has its UUID');

export function adoptCommand(parent: Command): void {
  parent
    .command('adopt')
    .description('add a machine to a PXE')
    .argument('<mac>', 'as "get discovered" shows it', macArgument)
    .option('--pxe <name>', 'the PXE; needed if there are several')
    .option('--name <name>', 'its name (default: node- and the end of its MAC)')
    .option('--address <address>', 'reserve this address for it')
    .addOption(
      new Option('--role <role>', 'its k3s role; a server gets the server token').choices([
        'agent',
        'server',
      ]),
    )
    .option('--var <key=value>', 'one of its vars, as text; may be repeated', varArgument)
    .option('--installed', 'the machine is already installed: do not wipe it')
    .addOption(otherBoxOption())
    .addHelpText('after', examples('pxelet adopt 52:54:00:12:34:56 --pxe workers --name node-4'))
    .action(async (mac: Mac, options: AdoptOptions & { var?: Vars }, command: Command) => {
      const { pxe, name, address, role, var: vars, installed, otherBox } = options;
      const given = { pxe, name, address, role, vars, installed, otherBox };
      printEdits(await (await callerOf(command)).call('adopt', mac, given));
    });
}

interface ImportOptions {
  pxe: string;
  installed?: boolean;
  encoding?: string;
}

/** Excel saves a plain "CSV" in the Windows code page of its region. */
const ENCODINGS = ['utf-8', 'utf-16le', 'utf-16be', 'windows-1250', 'windows-1251', 'windows-1252'];

export function importCommand(parent: Command): void {
  parent
    .command('import')
    .description("add the machines of a vendor's or a spreadsheet's list to a PXE")
    .argument('<file>', 'a CSV file, or - for standard input')
    .requiredOption('--pxe <name>', 'the PXE')
    .option('--installed', 'the machines are already installed: do not wipe them')
    .addOption(new Option('--encoding <name>', "the file's encoding").choices(ENCODINGS).default('utf-8'))
    .addHelpText(
      'after',
      examples(
        'pxelet import delivery.csv --pxe workers',
        'pxelet import running.csv --pxe workers --installed',
        'pxelet import from-excel.csv --pxe workers --encoding windows-1252',
      ),
    )
    .action(async (file: string, { pxe, installed, encoding }: ImportOptions, command: Command) => {
      const { readMachineList } = await import('./machine-list/machine-list.ts');
      const [bytes, client] = [await readBytes(file), await callerOf(command)];
      const { spec } = (await client.call('pxes')).find(({ metadata }) => metadata.name === pxe) ?? {};
      const { machines, notes, warnings } = readMachineList(bytes, file, spec, encoding);
      const results = await client.call(
        'addMachines',
        pxe,
        machines.map((machine) => ({ ...machine, installed })),
      );
      print(`read ${counted(machines.length, 'machine')}`);
      printNotes(notes);
      for (const warning of warnings) warn(`warning: ${warning}`);
      printEdits(results);
    });
}

export function reinstallCommand(parent: Command): void {
  parent
    .command('reinstall')
    .description('wipe and reinstall a machine at its next network boot')
    .argument('<name>', 'the machine')
    .option('--cancel', 'cancel a reinstall that has not begun')
    .addHelpText('after', examples('pxelet reinstall node-1', 'pxelet reinstall node-1 --cancel'))
    .action(async (name: string, { cancel }: { cancel?: boolean }, command: Command) => {
      const results = await (await callerOf(command)).call(cancel ? 'cancelReinstall' : 'reinstall', name);
      printEdits(results);
      if (cancel) print(`  ${name} keeps its disk`);
    });
}

export function upgradeCommand(parent: Command): void {
  parent
    .command('upgrade')
    .description("upgrade a PXE's machines: in place with the layout AB, otherwise by a wipe and reinstall")
    .argument('<pxe>', 'the PXE')
    .option('--dry-run', 'only list the affected machines, and show which keep their data')
    .addHelpText('after', examples('pxelet upgrade workers --dry-run', 'pxelet upgrade workers'))
    .action(async (pxe: string, { dryRun }: { dryRun?: boolean }, command: Command) => {
      const results = await (await callerOf(command)).call('upgrade', pxe, dryRun);
      const wipes = results.flatMap((one) => one.wipes);
      const upgrades = results.flatMap((one) => one.upgrades ?? []);
      if (dryRun) {
        printWipes(wipes);
        printUpgrades(upgrades);
      } else printEdits(results);
      if (wipes.length + upgrades.length === 0) print('  no machine that pxelet installed has another image');
    });
}

export function replaceCommand(parent: Command): void {
  parent
    .command('replace')
    .description("replace a machine's box, and install the new one")
    .argument('<name>', 'the machine')
    .requiredOption('--mac <mac>', "the new box's MAC; may be repeated", (text, earlier: Mac[] = []) => [
      ...new Set([...earlier, macArgument(text)]),
    ])
    .addOption(otherBoxOption())
    .addHelpText('after', examples('pxelet replace node-1 --mac 52:54:00:ab:cd:ef'))
    .action(async (name: string, { mac, otherBox }: { mac: Mac[]; otherBox?: boolean }, command: Command) => {
      printEdits(await (await callerOf(command)).call('replace', name, mac, otherBox));
    });
}

export function confirmCommand(parent: Command): void {
  parent
    .command('confirm')
    .description('approve a waiting install or restart, even if it loses data')
    .argument('[names...]', 'the machines, or the MACs of new boxes that wait to be adopted')
    .option('--pxe <name>', 'every machine of this PXE')
    .addHelpText(
      'after',
      examples(
        'pxelet confirm node-1 node-2',
        'pxelet confirm --pxe workers',
        'pxelet confirm 52:54:00:12:34:56',
      ),
    )
    .action(async (names: string[], { pxe }: { pxe?: string }, command: Command) => {
      if (names.length === 0 && pxe === undefined)
        throw new Error('name the machines, or their PXE with --pxe');
      const results = await (await callerOf(command)).call('confirm', names, pxe);
      printEdits(results);
      if (
        results.every(({ wipes, waits = [], notes = [] }) => wipes.length + waits.length + notes.length === 0)
      )
        print('  no install was waiting');
    });
}

export function forgetCommand(parent: Command): void {
  parent
    .command('forget')
    .description('delete the install record of a machine that no PXE lists any more')
    .argument('<name>', 'the name that it last had')
    .addHelpText('after', examples('pxelet forget node-1'))
    .action(async (name: string, _options: object, command: Command) => {
      await (await clientOf(command)).call('forget', name);
      print(`${name} is forgotten: if it is added again, it will be installed`);
    });
}

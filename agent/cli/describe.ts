import { Argument, type Command } from 'commander';
import { describeAdoption } from '../api/adoption.ts';
import { describeBox, describeDisk, type Hardware } from '../api/hardware.ts';
import { describeSystem, healthOf, upToDateOf, summaryOf } from '../api/machine.ts';
import type { ImageContents } from '../api/status.ts';
import { parseMac } from '../lib/mac.ts';
import { formatSize } from '../lib/units.ts';
import { type Caller, callerOf, getPxe } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { type Cell, print, stateOf, table, time } from './shared/output.ts';

export function describeCommand(parent: Command): void {
  parent
    .command('describe')
    .description('show a machine with its timeline, or a PXE with its conditions')
    .addArgument(new Argument('<kind>').choices(['machine', 'pxe']))
    .argument('<name>', "its name, or a machine's MAC")
    .addHelpText('after', examples('pxelet describe machine node-1', 'pxelet describe pxe workers'))
    .action(async (kind: string, name: string, _options: object, command: Command) => {
      await (kind === 'machine' ? describeMachine : describePxe)(await callerOf(command), name);
    });
}

function fields(rows: Record<string, Cell>): void {
  print(
    table(
      Object.entries(rows).flatMap(([label, value]) => (value === undefined ? [] : [[`${label}:`, value]])),
    ),
  );
}

function section(title: string, rows: Cell[][]): void {
  if (rows.length) print(`\n${title}:\n${table(rows, '  ')}`);
}

function describeHardware(hardware: Hardware | undefined): void {
  if (!hardware) return;
  const { uuid, processor, cores, memoryBytes, nics, disks } = hardware;
  section('Hardware', [
    ['Box', describeBox(hardware)],
    ['UUID', uuid || 'none'],
    ['Processor', `${cores} × ${processor || 'unnamed'}`],
    ['Memory', formatSize(memoryBytes)],
    ...nics.map(({ mac }) => ['NIC', mac]),
    ...disks.map((disk) => ['Disk', `${describeDisk(disk)}${disk.wwn && `, WWN ${disk.wwn}`}`]),
  ]);
}

async function describeMachine(client: Caller, name: string): Promise<void> {
  const mac = parseMac(name);
  const machines = await client.call('machines');
  const machine = machines.find(
    ({ metadata, spec }) => metadata.name === name || (mac && spec.macs.includes(mac)),
  );
  const box = !machine && (await client.call('discovered')).find((seen) => seen.mac === mac);
  if (box) {
    fields({
      MAC: box.mac,
      State: 'Discovered',
      Firmware: `${box.arch}, ${box.firmware}`,
      ...(box.adoption && { Waiting: describeAdoption(box.mac, box.adoption) }),
    });
    return describeHardware(box.hardware);
  }
  if (!machine)
    throw new Error(
      `no machine ${name} is served: see "pxelet get machines", "get discovered" and "get pxes"`,
    );
  const { metadata, spec, status } = machine;
  const { install } = status;
  const health = healthOf(status);
  const current = upToDateOf(status);
  fields({
    Name: metadata.name,
    PXE: spec.image ? `${spec.pxe} (policy ${spec.policy}, ${spec.arch}, image ${spec.image})` : spec.pxe,
    MACs: spec.macs.join(', '),
    Address: spec.address,
    State: stateOf(status),
    'Next boot': status.nextBoot,
    Healthy: health && `${health.status}: ${health.message}`,
    'Up to date': current && `${current.status}: ${current.message}`,
    Waiting: status.holds?.map(({ message }) => message).join('; ') ?? status.waiting,
    'Disk to wipe': status.wipe?.disk,
    Warnings: status.warnings?.map(({ message }) => message).join('; '),
    'A wipe would lose': status.data?.join(', '),
    Order:
      status.order &&
      `for the box ${status.order.macs.join(', ')}, by ${status.order.upgrade ? `upgrade ${status.order.upgrade}` : `reinstall ${status.order.reinstall}`}`,
    Restart: status.restart && `${status.restart.cause}, at the step ${status.restart.step}`,
    Halted: status.halted,
    Stalled: status.stall,
    Failure: install?.reason,
    Notes: install?.notes?.join('; '),
    Install:
      install &&
      (install.attempts
        ? `image ${install.image}, started ${install.startedAt}, attempts ${install.attempts}, reinstall ${install.reinstall}`
        : `found installed, reinstall ${install.reinstall}`),
  });
  section(
    'System',
    describeSystem(status).map((line) => [line]),
  );
  describeHardware(status.hardware);
  const steps = await client.call('steps', metadata.name);
  section(
    'Timeline',
    steps.map(({ at, kind, message }) => [time(at), kind, message]),
  );
  // On site the timeline has the whole report.
  if (status.report && !steps.some(({ message }) => message.endsWith(status.report ?? '')))
    print(`\nEnd of its report:\n${status.report.replace(/^/gm, '  ')}`);
  if (steps.length === 0) print('\nThe machine has not requested a network boot yet.');
}

function describeImage(contents: ImageContents | undefined): void {
  if (!contents) return;
  const { format, sizeBytes, table, partitions, arch, firmwares, root, system, kernel, noSlots, k3s } =
    contents;
  section('Disk image', [
    ['Format', `${format}, for a disk of ${formatSize(sizeBytes)} or more, with ${table.toUpperCase()}`],
    ...partitions.map(({ number, sizeBytes, content = 'unknown' }) => [
      `Partition ${number}`,
      `${formatSize(sizeBytes)}, ${content}${number === root ? ', the root' : ''}`,
    ]),
    [
      'Starts under',
      firmwares.length
        ? `${firmwares.map((one) => one.toUpperCase()).join(' and ')}, on ${arch}`
        : 'no firmware',
    ],
    ['System', system ?? 'unknown'],
    [
      'Kernel',
      kernel ? `${kernel.version}, with ${kernel.modules} modules` : 'unknown, so no driver is checked',
    ],
    ['Allows AB', noSlots ? `False: the image ${noSlots}` : 'True'],
    ['Can run k3s', `${k3s.runs}${k3s.reason ? `: ${k3s.reason}` : ''}`],
  ]);
}

async function describePxe(client: Caller, name: string): Promise<void> {
  const pxe = await getPxe(client, name);
  const { conditions, image, conflicts, inventory } = pxe.status;
  const machines = (await client.call('machines')).filter(({ spec }) => spec.pxe === name);
  fields({
    Name: name,
    Revision: pxe.metadata.generation,
    Image: image.cached,
    'Wanted image': image.wanted === image.cached ? undefined : image.wanted,
    Objects: inventory.length,
  });
  section(
    'Conditions',
    conditions.map(({ type, status, reason, message }) => [type, status, reason, message]),
  );
  describeImage(image.contents);
  section(
    'Conflicts',
    conflicts.map(({ field, peer, siteValue, peerValue }) => [
      field,
      `site: ${siteValue}`,
      `${peer}: ${peerValue}`,
    ]),
  );
  section(
    'Machines',
    machines.map(({ metadata, status }) => [metadata.name, stateOf(status), summaryOf(status) ?? '']),
  );
}

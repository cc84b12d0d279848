import { type Command, Option } from 'commander';
import type { Network } from '../api/config.ts';
import type { Link } from '../api/link.ts';
import { ARCHES, FIRMWARES } from '../api/platform.ts';
import { machineEntries } from '../api/spec.ts';
import { inSubnet, parseIpv4 } from '../lib/ipv4.ts';
import type { Mac } from '../lib/mac.ts';
import type { ProbedClient } from '../netboot/dhcp/client.ts';
import { inspectNetworks } from '../netboot/links.ts';
import type { ProbeStep, Outcome } from './probe/walk.ts';
import { type Client, clientOf } from './shared/client.ts';
import { examples, type Format, macArgument, outputOption } from './shared/options.ts';
import { print, printAs, size } from './shared/output.ts';

interface Options {
  firmware: ProbedClient['firmware'];
  arch?: ProbedClient['arch'];
  http?: boolean;
  interface?: string;
  output?: Format;
}

const OUTCOMES: Record<Outcome['boots'], string> = {
  image: 'would boot its image',
  disk: 'would go to its disk',
  nothing: 'would not boot',
};

export function probeCommand(parent: Command): void {
  parent
    .command('probe')
    .description("test a machine's network boot, without using an install attempt or taking a lease")
    .argument('<mac>', "the machine's MAC", macArgument)
    .addOption(new Option('--firmware <kind>', 'the firmware to act as').choices(FIRMWARES).default('uefi'))
    .addOption(new Option('--arch <arch>', "its architecture (default: its PXE's)").choices(ARCHES))
    .option('--http', 'act as UEFI HTTP boot, not PXE')
    .option(
      '--interface <name>',
      "the interface to use (default: the network of the machine's address, else the first)",
    )
    .addOption(outputOption())
    .addHelpText(
      'after',
      examples('pxelet probe 52:54:00:12:34:56', 'pxelet probe 52:54:00:12:34:56 --firmware bios'),
    )
    .action(probe);
}

async function probe(mac: Mac, options: Options, command: Command): Promise<void> {
  const { firmware, http, output } = options;
  const agent = await clientOf(command);
  const machine = (await agent.call('machines')).find(({ spec }) => spec.macs.includes(mac));
  const arch = options.arch ?? (machine?.spec.arch === 'arm64' ? 'arm64' : 'amd64');
  if (firmware === 'bios' && (http || arch === 'arm64'))
    throw new Error(`${http ? 'HTTP boot' : 'arm64'} needs UEFI: leave out "--firmware bios"`);
  const link = chooseLink(agent.config.networks, options.interface, machine?.spec.address);

  // The tftp package calls `new Buffer()`, and Node's warning would land among the steps.
  process.noDeprecation = true;
  const { walkBoot } = await import('./probe/walk.ts');
  const steps: ProbeStep[] = [];
  const who = machine?.metadata.name ?? mac;
  if (!output)
    print(
      `Asking on ${link.network.interface} as ${who} (${arch}, ${firmware}${http ? ', HTTP boot' : ''})\n`,
    );
  const verdict = await walkBoot({
    link,
    httpPort: agent.config.http.port,
    client: { mac, arch, firmware, stage: http ? 'http' : 'pxe' },
    forecast: (client) => agent.call('forecast', { ...client, probe: true }),
    onStep: (step) => (output ? steps.push(step) : print(stepLine(step))),
  });
  const { fault, warnings } = await fileProblems(agent, mac);
  if (fault && !machine) verdict.reason = fault;
  else if (fault) warnings.unshift(`${fault}; the last image that was accepted is served`);
  if (output) printAs(output, { mac, machine: machine?.metadata.name, steps, warnings, ...verdict });
  else
    print(
      `${warnings.map((text) => `\nwarning: ${text}`).join('')}\n${who} ${OUTCOMES[verdict.boots]}${verdict.reason ? `: ${verdict.reason}` : ''}.`,
    );
  if (verdict.boots === 'nothing') process.exitCode = 1;
}

/** What is wrong with the files of the PXE that lists this MAC, which their transfer does not show. */
async function fileProblems(agent: Client, mac: Mac): Promise<{ fault?: string; warnings: string[] }> {
  const pxe = (await agent.call('pxes')).find(({ spec }) =>
    machineEntries(spec).some(({ macs }) => macs.includes(mac)),
  );
  const doubts = (await agent.call('bootFileDoubts')).filter((doubt) => doubt.pxe === pxe?.metadata.name);
  return {
    fault: pxe?.status.conditions.find(
      ({ type, reason }) => type === 'Ready' && ['AssetMissing', 'ImageUnusable'].includes(reason),
    )?.message,
    warnings: doubts.map(({ message }) => message),
  };
}

function stepLine({ protocol, result, message, bytes }: ProbeStep): string {
  const text = result === 'ok' ? message : `warning: ${message}`;
  return `  ${protocol.toUpperCase()}  ${text}${bytes === undefined ? '' : ` (${size(bytes)})`}`;
}

function chooseLink(networks: Network[], name: string | undefined, reserved = ''): Link {
  const states = inspectNetworks(
    networks.filter((network) => name === undefined || network.interface === name),
  );
  const links = states.flatMap(({ link }) => link ?? []);
  const address = parseIpv4(reserved);
  const link = links.find(({ subnet }) => address && inSubnet(address, subnet)) ?? links[0];
  if (link) return link;
  throw new Error(
    states[0]?.problem ?? `the config has no network${name ? ` on ${name}` : ''}: add one under "networks"`,
  );
}

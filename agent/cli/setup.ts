import { type Command, Option } from 'commander';
import { configPath } from '../daemon/config.ts';
import type { SetupOptions } from './setup/setup.ts';
import { configFlag } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print } from './shared/output.ts';

type Flags = Omit<SetupOptions, 'network'> & Partial<SetupOptions['network']>;

const addToList = (text: string, earlier: string[] = []): string[] => [...earlier, ...text.split(',')];

export function setupCommand(parent: Command): void {
  parent
    .command('setup')
    .description("write the config, install the CRDs and the agent's roles in k3s, and start the service")
    .option('--interface <name>', 'the interface that reaches the machines')
    .addOption(
      new Option(
        '--dhcp <mode>',
        'the DHCP mode; a new network defaults to proxy, where another server gives the leases',
      ).choices(['proxy', 'server', 'none']),
    )
    .option('--range <first-last>', 'the address pool, with --dhcp server')
    .option('--router <address>', "the machines' default gateway")
    .option('--dns <addresses>', "the machines' name servers; with commas, or repeated", addToList)
    .addOption(
      new Option(
        '--unknown <mode>',
        'inspect: a box that no PXE lists reports its hardware, as autoAdopt needs',
      ).choices(['ignore', 'inspect']),
    )
    .option('--remove-interface <name>', 'stop serving this interface, such as one that was mistyped')
    .option('--namespace <name>', 'the namespace that the agent serves (default: pxelet)')
    .option('--kubeconfig <file>', "an admin's kubeconfig, used once (default: k3s's, if it is there)")
    .addOption(new Option('--no-cluster', 'do not set up the cluster').conflicts('kubeconfig'))
    .option('--hub <file>', 'a bootstrap file from "pxelet hub enroll"')
    .option('--failover', 'share the site with the agents on other servers, of which one is active')
    .option('--take-over', 'take over the namespace from a dead agent that still holds its Lease')
    .option('--no-start', 'do not enable or start the service')
    .addHelpText(
      'after',
      '\nIt is safe to repeat: in a config that exists, it changes only the keys that you name.\n' +
        examples(
          'pxelet setup --interface eth1',
          'pxelet setup --interface eth1 --dhcp server --range 192.0.2.100-192.0.2.200 --router 192.0.2.1',
          'pxelet setup --interface eth1 --unknown inspect',
          'pxelet setup --interface eth1 --hub store-0042.kubeconfig',
          'pxelet setup --interface eth1 --failover',
          'pxelet setup --interface eth1 --take-over',
        ),
    )
    .action(
      async ({ interface: name, dhcp, range, router, dns, unknown, ...options }: Flags, command: Command) => {
        if (name === undefined && (dhcp ?? range ?? router ?? dns ?? unknown) !== undefined) {
          throw new Error(
            '--dhcp, --range, --router, --dns and --unknown describe a network: name its --interface',
          );
        }
        const network =
          name === undefined ? undefined : { interface: name, dhcp, range, router, dns, unknown };
        const { setUp } = await import('./setup/setup.ts');
        await setUp(configPath(configFlag(command)), { ...options, network }, print);
      },
    );
}

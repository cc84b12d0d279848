/** The command hub run. Its process is in run.ts, which is loaded on demand. */
import { readFile } from 'node:fs/promises';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { listenAddress } from '../../api/config.ts';
import type { PortOptions } from '../../hub/server.ts';
import { type HubOptions, kubeconfigOption, kubeconfigPath } from '../shared/hub.ts';
import { examples } from '../shared/options.ts';

const DEFAULT_LISTEN = '127.0.0.1:8071';

interface Options extends HubOptions, Pick<PortOptions, 'listen'> {
  tlsCert?: string;
  tlsKey?: string;
  proxySecretFile?: string;
}

export function hubRunCommand(parent: Command): void {
  parent
    .command('run')
    .description(
      "approve the sites' certificates, carry out rollouts, merge the PXEs into PXEFleets, and serve the fleet page",
    )
    .addOption(
      new Option('--listen <address>', 'serve the fleet page, /healthz, /readyz and /metrics at HOST:PORT')
        .argParser(listenArgument)
        .default(listenArgument(DEFAULT_LISTEN), DEFAULT_LISTEN),
    )
    .option('--tls-cert <file>', 'serve HTTPS with this PEM certificate')
    .option('--tls-key <file>', "the certificate's private key")
    .option(
      '--proxy-secret-file <file>',
      'trust X-Remote-User and X-Remote-Group from a proxy that sends this secret as X-Proxy-Secret',
    )
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples(
        'pxelet hub run',
        'pxelet hub run --kubeconfig /etc/pxelet/hub-run.kubeconfig',
        'pxelet hub run --listen :8071 --tls-cert hub.crt --tls-key hub.key',
      ),
    )
    .action(async (options: Options) => {
      const { listen, tlsCert: cert, tlsKey: key, proxySecretFile } = options;
      if (!cert !== !key) throw new Error('give both --tls-cert and --tls-key');
      const { runHub } = await import('./run.ts');
      await runHub({
        kubeconfig: kubeconfigPath(options),
        listen,
        tls: cert && key ? { cert, key } : undefined,
        proxySecret: proxySecretFile === undefined ? undefined : await readProxySecret(proxySecretFile),
      });
    });
}

function listenArgument(text: string): PortOptions['listen'] {
  const { data } = listenAddress.safeParse(text);
  if (!data) throw new InvalidArgumentError(`Expected HOST:PORT, such as ${DEFAULT_LISTEN}.`);
  return data;
}

async function readProxySecret(file: string): Promise<string> {
  const secret = (await readFile(file, 'utf8')).trim();
  if (/^[!-~]{32,512}$/.test(secret)) return secret;
  throw new Error(
    `${file} must hold one word of 32 to 512 ASCII characters: make it with "openssl rand -hex 32"`,
  );
}
